"""Run by torchrun: trains under DDP and FSDP2, and compares with averaging gradients by hand."""

import copy
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torchvision.ops import SqueezeExcitation

import chanattn_kernels as ck
from tests.support.cases import MODULES
from tests.support.layers import ALL_LAYERS, BLOCKS, Layer


class Residual(nn.Module):
    def __init__(self, kind):
        super().__init__()
        block, options = ALL_LAYERS[kind]
        self.conv = nn.Conv2d(16, 16, 1, bias=False)
        self.layer = Layer(BLOCKS[block](16), nn.BatchNorm2d(16), **options)

    def forward(self, x):
        return self.layer(self.conv(x), x if self.layer.has_shortcut else None)


def train(model, after_backward=lambda: None):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(1 + dist.get_rank())  # The ranks' inputs, dropout and branches differ.
    for _ in range(6):
        optimizer.zero_grad()
        model(torch.randn(4, 3, 7, 9, dtype=torch.float64)).square().mean().backward()
        after_backward()
        optimizer.step()


def average_gradients(model):
    for weight in model.parameters():
        dist.all_reduce(weight.grad)
        weight.grad /= 2


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    names = [
        name for name in MODULES if name not in ("GSAMLP", "MixedEncoding") and "Pool" not in name
    ]
    blocks = [nn.Sequential(MODULES[name](16), nn.GroupNorm(1, 16)) for name in names]
    residuals = [Residual(kind) for kind in ("mbconv", "resnet", "norm_act")]
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3), *blocks, *residuals, SqueezeExcitation(16, 4), nn.Conv2d(16, 2, 1)
    ).double()
    by_hand, branches = copy.deepcopy(model), []
    ck.accelerate(model)

    def finish_step():
        branches.append(bool(by_hand[2][0].theta.grad.any()))
        average_gradients(by_hand)

    with ck.use_backend("reference"):
        train(by_hand, finish_step)
    by_rank = [None, None]
    dist.all_gather_object(by_rank, branches)
    assert by_rank[0] != by_rank[1]

    replicated = nn.parallel.DistributedDataParallel(copy.deepcopy(model))
    train(replicated)
    torch.testing.assert_close(list(replicated.parameters()), list(by_hand.parameters()))

    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    for part in (*[block[0] for block in blocks], *residuals, model[-2].fc1, model):
        fully_shard(part, mesh=mesh)
    train(model)
    torch.testing.assert_close(list(model.buffers()), list(by_hand.buffers()))
    whole = [weight.full_tensor() for weight in model.parameters()]
    torch.testing.assert_close(whole, list(by_hand.parameters()))
    print(f"rank {dist.get_rank()} agrees", flush=True)
    dist.barrier()
    os._exit(0)  # Gloo's threads sometimes abort the interpreter while it shuts down.


if __name__ == "__main__":
    main()
