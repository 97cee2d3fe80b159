"""Trains EfficientNet-B0 on Fashion-MNIST, with its SE blocks replaced by fused ones.

python -m examples.train_fashion_mnist [--block meca] [--steps 1000]
python -m examples.train_fashion_mnist --simulate --compare --size 48 --batch 16 --steps 100
"""

import argparse
import contextlib
import statistics
import sys
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, RandomSampler
from torchvision import models, transforms

import chanattn_kernels as ck
from chanattn_kernels.convert.registry import OWN_BLOCKS
from experiments.data import fashion_mnist
from experiments.errors import ExperimentError

# Training amplifies rounding, so two right runs drift apart by about the noise of their batches.
LARGEST_GAP = 0.25


def train(options: argparse.Namespace) -> list[float]:
    """Returns the mean loss of every `options.every` steps."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() and not options.simulate else "cpu"
    to_input = transforms.Compose(
        [
            transforms.Pad(2),
            transforms.Resize(options.size),
            transforms.Grayscale(3),
            transforms.ToTensor(),
        ]
    )
    data = fashion_mnist(options.data, train=True, transform=to_input)
    sampler = RandomSampler(data, num_samples=options.steps * options.batch)
    batches = DataLoader(data, options.batch, sampler=sampler)

    model = models.efficientnet_b0(num_classes=10)
    ck.replace_attention(model, options.block)
    torch.nn.init.zeros_(model.classifier[1].weight)  # So that the loss starts at chance, ln 10.
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, fused=True)
    backend = ck.backend_for(next(model.parameters()))
    print(f"EfficientNet-B0 with {options.block} on {device}, back end {backend}")

    losses, means = [], []
    for step, (images, labels) in enumerate(batches, 1):
        logits = model(images.to(device, memory_format=torch.channels_last))
        loss = F.cross_entropy(logits, labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step % options.every == 0:
            means.append(statistics.mean(losses[-options.every :]))
            print(f"step {step:4}  loss {means[-1]:.3f}", flush=True)
    return means


@contextlib.contextmanager
def simulated_triton() -> Iterator[None]:
    import ptxsim  # It needs Triton, which the rest does not.

    with ptxsim.simulate("a5000", models_time=False) as launches, ck.use_backend("triton"):
        yield
    print(f"{len(launches)} launches ran in the simulator, compiled for an RTX A5000.")


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--block", default="gsaca", choices=OWN_BLOCKS)
    add("--steps", type=int, default=400)
    add("--batch", type=int, default=64)
    add("--size", type=int, default=32, help="the images' side; 48 gives planes of 24, 12, 6, 3, 2")
    add("--every", type=int, default=20, help="steps for each line of mean loss")
    add("--data", default="data", help="where Fashion-MNIST is, or is downloaded to")
    add("--simulate", action="store_true", help="run the compiled Triton kernels with no GPU")
    add("--compare", action="store_true", help="train again on the reference back end")
    options = parser.parse_args(arguments)
    for name, least in {"batch": 2, "size": 1, "every": 1, "steps": 2 * options.every}.items():
        if (given := getattr(options, name)) < least:
            parser.error(f"--{name} must be at least {least}; got {given}")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    try:
        with simulated_triton() if options.simulate else contextlib.nullcontext():
            losses = train(options)
    except ExperimentError as error:
        sys.exit(str(error))
    if not losses[-1] < losses[0]:
        sys.exit(f"The loss did not fall: {losses[0]:.3f}, then {losses[-1]:.3f}.")
    print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}.")
    if options.compare:
        with ck.use_backend("reference"):
            gap = torch.tensor(losses).sub(torch.tensor(train(options))).abs().max().item()
        if not gap <= LARGEST_GAP:
            sys.exit(f"The loss strays from the reference's by {gap:.3g}.")
        print(f"It stays within {gap:.3g} of the reference's.")


if __name__ == "__main__":
    main()
