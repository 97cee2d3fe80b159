"""Writes what users store, with an input and the output that it gave.

`python -m tests.stored.write NAME` fills tests/stored/NAME/. A folder is named after the commit
that wrote it and is never written again: it stands for the files that users of that commit have.
"""

import io
import lzma
import sys
from pathlib import Path

import torch
from timm.layers import EcaModule, EffectiveSEModule, SEModule
from timm.layers.squeeze_excite import SqueezeExciteCl
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import nn
from torchvision.ops import SqueezeExcitation

import chanattn_kernels as ck

C = 8
FEATURE_MAP, VECTOR = (2, C, 3, 3), (2, C)

# The class, its positional arguments and its options.
MODULES = {
    "CAG": ("CAG", (C,), {}),
    "CLocal": ("CLocal", (C,), {}),
    "ECA": ("ECA", (C,), {}),
    "FCA": ("FCA", (C,), {"reduction": 4}),
    "GCT": ("GCT", (C,), {}),
    "GSACA": ("GSACA", (C,), {"group_width": 4}),
    "GSAMLP": ("GSAMLP", (C,), {"group_width": 4}),
    "GSoP": ("GSoP", (C,), {"reduction": 4}),
    "GlobalHierarchicalPool2d": ("GlobalHierarchicalPool2d", (), {}),
    "HierarchicalPool2d": ("HierarchicalPool2d", (3, 2, 1), {}),
    "MECA": ("MECA", (C,), {"reduction": 4, "group_width": 4}),
    "MECA-adaptive": ("MECA", (C,), {"reduction": 4, "group_width": 4, "fusion": "adaptive"}),
    "MixedEncoding": ("MixedEncoding", (C,), {"reduction": 4, "group_width": 4}),
    "SRM": ("SRM", (C,), {}),
    "SqueezeExcite": ("SqueezeExcite", (C,), {"reduction": 4}),
    "ChannelAttention": ("ChannelAttention", (nn.Sequential(nn.Linear(C, C), nn.Sigmoid()),), {}),
}


def randomised(model):
    """No weight or running statistic keeps its initial value, so a lost one shows."""
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(torch.rand_like(tensor) - 0.4)
    return model.eval()


def used(model, shape):
    x = torch.randn(shape)
    return {"x": x, "y": model(x).detach()}


def main(folder):
    torch.manual_seed(0)
    states, modules, accelerated = {}, {}, {}
    for name, (cls, args, options) in MODULES.items():
        module = randomised(getattr(ck, cls)(*args, **options))
        call = used(module, VECTOR if cls in ("GSAMLP", "MixedEncoding") else FEATURE_MAP)
        states[name] = {"state_dict": module.state_dict(), **call}
        modules[name] = {"model": module, **call}

    replaced = ck.replace_attention(nn.Sequential(SqueezeExciteCl(C)), "gsaca", group_width=4)
    modules["replaced"] = {"model": randomised(replaced), **used(replaced, (2, 3, 3, C))}

    for name, block in {
        "torchvision": SqueezeExcitation(C, 2),
        "timm-se": SEModule(C, rd_channels=2),
        "timm-efficientnet": SqueezeExcite(C),
        "timm-eca": EcaModule(C),
        "timm-ese": EffectiveSEModule(C),
    }.items():
        model = randomised(nn.Sequential(block))
        assert ck.accelerate(model).fused
        accelerated[name] = {"model": model, **used(model, FEATURE_MAP)}

    folder.mkdir()
    for name, content in {"states": states, "modules": modules, "accelerated": accelerated}.items():
        torch.save(content, file := io.BytesIO())
        # Most of so small a file is padding.
        (folder / f"{name}.pt.xz").write_bytes(lzma.compress(file.getvalue()))


if __name__ == "__main__":
    main(Path(__file__).parent / sys.argv[1])
