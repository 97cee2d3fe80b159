"""Classifies a photograph with two pretrained networks, before and after `accelerate`.

    python -m examples.accelerate_pretrained [PHOTOGRAPH] [--batch 32]

Needs timm, which downloads the weights, and scikit-image for the default photograph.
"""

import argparse
import copy
import sys

import timm
import torch
from PIL import Image, ImageOps
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config

import chanattn_kernels as ck
from chanattn_kernels.selfcheck.timing import time_in_turns

MODELS = ("timm/efficientnet_b0.ra_in1k", "timm/mobilenetv3_large_100.ra_in1k")


def read_photograph(path: str | None) -> Image.Image:
    if path:
        return ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    from skimage import data

    return Image.fromarray(data.chelsea())  # A cat.


@torch.no_grad()
def compare(name: str, photograph: Image.Image, batch: int, device: str) -> bool:
    """Prints both results, and returns whether the top five classes are the same."""
    stock = timm.create_model(f"hf-hub:{name}", pretrained=True).to(device).eval()
    fast = copy.deepcopy(stock)
    report = ck.accelerate(fast)

    image = create_transform(**resolve_model_data_config(stock))(photograph)[None].to(device)
    print(f"\n{name} on {device}, back end {ck.backend_for(image)}\n{report}\n")
    before, after = (model(image)[0].softmax(0).topk(5) for model in (stock, fast))
    classes = ImageNetInfo()
    for title, top in (("Before", before), ("After", after)):
        labels = (classes.index_to_description(int(i)).split(",")[0] for i in top.indices)
        shown = (f"{label} {share:.2%}" for label, share in zip(labels, top.values, strict=True))
        print(f"{title:7}{', '.join(shown)}")
    images = image.repeat(batch, 1, 1, 1)
    steps = {"before": lambda: stock(images), "after": lambda: fast(images)}
    seconds = time_in_turns(steps, images.device, rounds=15)
    print(
        f"Batch of {batch}:", ", ".join(f"{1e3 * s:.1f} ms {when}" for when, s in seconds.items())
    )
    return torch.equal(before.indices, after.indices)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photograph", nargs="?", help="an image file (default: a cat)")
    parser.add_argument("--batch", type=int, default=1, help="images in each timed call")
    arguments = parser.parse_args()
    if arguments.batch < 1:
        parser.error(f"--batch must be at least 1; got {arguments.batch}")
    try:
        photograph = read_photograph(arguments.photograph)
    except (OSError, ImportError) as error:
        parser.error(f"cannot read the photograph: {error}")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for name in MODELS:
        if not compare(name, photograph, arguments.batch, device):
            sys.exit(f"The top five classes of {name} changed.")
    print("\nThe top five classes are the same before and after.")


if __name__ == "__main__":
    main()
