"""Trains EfficientNet-B0 on Fashion-MNIST, with its SE blocks replaced by fused ones.

python -m examples.train_fashion_mnist [--block meca] [--steps 1000]
"""

import argparse
import statistics
import sys

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, RandomSampler
from torchvision import models, transforms

import chanattn_kernels as ck
from chanattn_kernels.convert.registry import OWN_BLOCKS
from experiments.data import fashion_mnist
from experiments.errors import ExperimentError

BATCH = 64
STEPS_PER_LINE = 20


def train(block: str, steps: int, root: str) -> list[float]:
    """Returns the mean loss of every `STEPS_PER_LINE` steps."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    to_input = transforms.Compose(
        [transforms.Pad(2), transforms.Grayscale(3), transforms.ToTensor()]
    )
    data = fashion_mnist(root, train=True, transform=to_input)
    batches = DataLoader(data, BATCH, sampler=RandomSampler(data, num_samples=steps * BATCH))

    model = models.efficientnet_b0(num_classes=10)
    ck.replace_attention(model, block)
    torch.nn.init.zeros_(model.classifier[1].weight)  # So that the loss starts at chance, ln 10.
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, fused=True)
    backend = ck.backend_for(next(model.parameters()))
    print(f"EfficientNet-B0 with {block} on {device}, back end {backend}")

    losses, means = [], []
    for step, (images, labels) in enumerate(batches, 1):
        logits = model(images.to(device, memory_format=torch.channels_last))
        loss = F.cross_entropy(logits, labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step % STEPS_PER_LINE == 0:
            means.append(statistics.mean(losses[-STEPS_PER_LINE:]))
            print(f"step {step:4}  loss {means[-1]:.3f}", flush=True)
    return means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--block", default="gsaca", choices=OWN_BLOCKS)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument(
        "--data", default="data", help="where Fashion-MNIST is, or is downloaded to"
    )
    arguments = parser.parse_args()
    if arguments.steps < 2 * STEPS_PER_LINE:
        parser.error(f"--steps must be at least {2 * STEPS_PER_LINE}; got {arguments.steps}")
    try:
        first, *_, last = train(arguments.block, arguments.steps, arguments.data)
    except ExperimentError as error:
        sys.exit(str(error))
    if not last < first:
        sys.exit(f"The loss did not fall: {first:.3f}, then {last:.3f}.")
    print(f"The loss fell from {first:.3f} to {last:.3f}.")


if __name__ == "__main__":
    main()
