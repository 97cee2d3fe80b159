"""Every public op and module as something to time, with its baselines."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import functional, modules
from . import baselines
from .case import Shape


class Subject(NamedTuple):
    """`takes` lists the inputs: x for the feature map, z for a vector.

    `passes` is the least number of reads and writes of the feature map, forward and backward.
    """

    build: Callable[[Shape], nn.Module]
    takes: str = "x"
    passes: tuple[int, int] = (2, 3)


class Function(nn.Module):
    """An op that has no module of its own, beside its plain form. Both get `owner` first."""

    def __init__(
        self,
        ours: Callable[..., Tensor],
        plain: Callable[..., Tensor],
        owner: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.ours, self.plain, self.owner = ours, plain, owner

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.ours(self.owner, *inputs)


def plain_form(module: nn.Module) -> Callable[..., Tensor]:
    if isinstance(module, Function):
        plain, owner = module.plain, module.owner
        return lambda *inputs: plain(owner, *inputs)
    return baselines.plain_form(module)


def _mixed(kind: type[modules.MixedEncoding], shape: Shape) -> nn.Module:
    return kind(shape.channels, rd_channels=max(1, shape.hidden // 2))


def _own_excitation(shape: Shape) -> nn.Module:
    first, second = nn.Linear(shape.channels, shape.hidden), nn.Linear(shape.hidden, shape.channels)
    return modules.ChannelAttention(nn.Sequential(first, nn.Tanh(), second, nn.Sigmoid()))


def _grouped_linear(shape: Shape) -> nn.Module:
    owner = modules.GSAMLP(shape.channels)
    del owner.omega, owner.w
    return Function(
        lambda m, z: functional.grouped_linear(z, m.theta, shuffle=True),
        lambda m, z: baselines.grouped(z, m.theta).permute(1, 2, 0).flatten(1),
        owner,
    )


def _mixed_encoding_scale(shape: Shape) -> nn.Module:
    return Function(
        lambda m, x, z: functional.mixed_encoding_scale(
            x, z, m.w1, m.w2, m.w3, m.theta, training=m.training
        ),
        lambda m, x, z: baselines.scale(x, baselines.mixed_encoding(m, z)),
        _mixed(modules.MixedEncoding, shape),
    )


def _channel_scale(_: Shape) -> nn.Module:
    return Function(
        lambda _, x, z: functional.channel_scale(x, z), lambda _, x, z: baselines.scale(x, z)
    )


def _smooth_max(_: Shape) -> nn.Module:
    return Function(
        lambda _, x: functional.smooth_max_pool2d(x, 3, 2, 1), lambda _, x: F.max_pool2d(x, 3, 2, 1)
    )


def _global_pool(_: Shape) -> nn.Module:
    return Function(
        lambda _, x: functional.global_pool(x, "avg"), lambda _, x: torch.mean(x, (2, 3))
    )


def _with_norm(shape: Shape, block: nn.Module | None = None) -> nn.Module:
    return nn.ModuleDict({"norm": nn.BatchNorm2d(shape.channels), "block": block or nn.Identity()})


def _plain_norm_silu(m: nn.ModuleDict, x: Tensor) -> Tensor:
    return F.silu(m["norm"](x), inplace=not m.training)  # In training, autograd would copy.


def _norm_act(shape: Shape) -> nn.Module:
    return Function(
        lambda m, x: functional.norm_act(x, m.norm, "silu"), _plain_norm_silu, _with_norm(shape)
    )


def _after_norm_silu(name: str) -> Callable[[Shape], nn.Module]:
    def build(shape: Shape) -> nn.Module:
        block = MAIN[name].build(shape)
        plain = baselines.plain_form(block)
        return Function(
            lambda m, x: m.block(x, norm=m.norm, pre_act="silu"),
            lambda m, x: plain(_plain_norm_silu(m, x)),
            _with_norm(shape, block),
        )

    return build


def _residual(shape: Shape) -> nn.Module:
    block = MAIN["SE"].build(shape)
    plain = baselines.plain_form(block)
    return Function(
        lambda m, x, shortcut: m.block(x, norm=m.norm, shortcut=shortcut, post_act="relu"),
        lambda m, x, shortcut: plain(m.norm(x)).add_(shortcut).relu_(),
        _with_norm(shape, block),
    )


MAIN = {
    "GSACA": Subject(lambda s: modules.GSACA(s.channels)),
    "MECA": Subject(lambda s: _mixed(modules.MECA, s)),
    "SE": Subject(lambda s: modules.SqueezeExcite(s.channels, rd_channels=s.hidden)),
    "ECA": Subject(lambda s: modules.ECA(s.channels)),
    "C-Local": Subject(lambda s: modules.CLocal(s.channels)),
    "GHP": Subject(lambda s: modules.GlobalHierarchicalPool2d(), passes=(1, 2)),
}
OTHERS = {
    "SRM": Subject(lambda s: modules.SRM(s.channels)),
    "GCT": Subject(lambda s: modules.GCT(s.channels)),
    "FCA": Subject(lambda s: modules.FCA(s.channels, rd_channels=s.hidden)),
    "CAG": Subject(lambda s: modules.CAG(s.channels)),
    "GSoP": Subject(lambda s: modules.GSoP(s.channels, rd_channels=s.hidden)),
    "ChannelAttention": Subject(_own_excitation),
    "HierarchicalPool2d": Subject(lambda s: modules.HierarchicalPool2d(3, 2, 1), passes=(1, 2)),
    "GSAMLP": Subject(lambda s: modules.GSAMLP(s.channels), "z", (0, 0)),
    "MixedEncoding": Subject(lambda s: _mixed(modules.MixedEncoding, s), "z", (0, 0)),
    "grouped_linear": Subject(_grouped_linear, "z", (0, 0)),
    "mixed_encoding_scale": Subject(_mixed_encoding_scale, "xz"),
    "channel_scale": Subject(_channel_scale, "xz"),
    "smooth_max_pool2d": Subject(_smooth_max, passes=(1, 2)),
    "global_pool": Subject(_global_pool, passes=(1, 1)),
}
NEIGHBOURS = {
    "norm, SiLU, SE": Subject(_after_norm_silu("SE"), passes=(0, 0)),
    "norm, SE, add, ReLU": Subject(_residual, "xx", (0, 0)),
    "norm, SiLU": Subject(_norm_act, passes=(0, 0)),
    "norm, SiLU, GSACA": Subject(_after_norm_silu("GSACA"), passes=(0, 0)),
    "norm, SiLU, MECA": Subject(_after_norm_silu("MECA"), passes=(0, 0)),
}
SUBJECTS = MAIN | OTHERS | NEIGHBOURS
