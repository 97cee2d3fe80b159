"""How each paper trains, as data."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Recipe:
    """`warmup` and `decay_end` are shares of the run, so that they suit any length or data set."""

    data: str
    image_size: int
    augmentation: str
    optimizer: str
    learning_rate: float
    batch_size: int
    epochs: int
    schedule: str
    warmup: float = 0.0
    decay_end: float = 1.0
    floor: float = 0.0  # The learning rate's factor from `decay_end` on.
    conv_l2: float = 0.0  # The loss gains this times the sum of the squared convolution weights.
    train_images: int | None = None  # None takes them all.
    test_images: int | None = None
    # For a folder of images. None infers each from the folder.
    test_data: str | None = None
    top_level_classes: bool | None = None
    bit_depth: int | None = None


FOLDER_OPTIONS = ("test_data", "top_level_classes", "bit_depth")


# At 390 steps an epoch, these shares are the paper's steps 390 and 21,450.
_ZHU = Recipe(
    data="cifar100",
    image_size=32,
    augmentation="color-flip",
    optimizer="lion",
    learning_rate=2e-3,
    batch_size=128,
    epochs=80,
    schedule="inverse",
    warmup=1 / 80,
    decay_end=55 / 80,
    floor=0.1,
)
_ZHU_SSDLITE = replace(_ZHU, data="voc", image_size=320, optimizer="adam")

RECIPES = {
    "zhu-lion": _ZHU,
    "zhu-sgd": replace(_ZHU, optimizer="sgd", learning_rate=0.2, floor=0.01),
    "zhu-adam": replace(_ZHU, optimizer="adam"),
    "zhu-ssdlite": _ZHU_SSDLITE,
    "zhu-retinanet": replace(
        _ZHU_SSDLITE, image_size=416, batch_size=64, epochs=40, warmup=1 / 40, decay_end=27 / 40
    ),
    "li": Recipe(
        data="cifar10",
        image_size=32,
        augmentation="shift-flip",
        optimizer="adam",
        learning_rate=0.01,
        batch_size=128,
        epochs=150,
        schedule="staircase",
        conv_l2=1e-4,
    ),
    "short": Recipe(
        data="fashion-mnist",
        image_size=28,
        augmentation="none",
        optimizer="adam",
        learning_rate=0.01,
        batch_size=64,
        epochs=3,
        schedule="linear",
        warmup=0.1,
        train_images=30_000,
    ),
}
