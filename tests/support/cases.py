"""Every public op and module, with inputs for any shape. A new block adds a line here."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch
from torch import nn

import chanattn_kernels as ck
from chanattn_kernels import functional

HAS_GPU = torch.cuda.is_available()
SHAPE = (2, 16, 5, 7)
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
LAYOUTS = ["nchw", "nhwc"]


def in_layout(x, layout):
    if layout == "nchw" or x.dim() < 3:
        return x.contiguous()
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def _groups(c):
    return next(g for g in range(max(1, c // 6), 0, -1) if c % g == 0)


def _blocks(c):
    return (_groups(c), c // _groups(c), c // _groups(c))


def _hidden(c):
    return min(160, c // 4 + 1)


def _gsamlp(c):
    return [_blocks(c)] * 3


def _mixed(c):
    return [(_hidden(c), c), (_hidden(c), c), (c, _hidden(c)), _blocks(c)]


def _se(c):
    return [(_hidden(c), c), (_hidden(c),), (c, _hidden(c)), (c,)]


def _bare_se(c):
    return _se(c)[::2]


def _clocal(c):
    return [(_hidden(c), 2), (_hidden(c),), (_hidden(c), max(1, c // 8)), (1,)]


@dataclass(frozen=True)
class Case:
    """`function(*activations, *weights, **options)`; `takes` lists the activations, x and z."""

    function: str
    takes: str = "x"
    weights: Callable = lambda c: []
    options: dict = field(default_factory=dict)
    arrange: Callable = lambda *tensors: (tensors, {})

    def __call__(self, *tensors, api=functional, **overrides):
        arguments, named = self.arrange(*tensors)
        return getattr(api, self.function)(*arguments, **named, **{**self.options, **overrides})

    @property
    def is_planar(self):
        """Whether the op takes only 2-D feature maps."""
        default = "ghp" if self.function in ("gsaca", "meca") else ""
        always = ("global_hierarchical_pool", "smooth_max_pool2d", "fca")
        return self.function in always or self.options.get("pool", default) in ("ghp", "dct")

    def inputs(self, shape=SHAPE, dtype=torch.float32, device="cpu", layout="nchw", weights=None):
        """Seeded leaves that require gradients. `weights` is the weights' dtype, if it differs."""
        generator = torch.Generator().manual_seed(1)
        sizes = [shape if kind == "x" else shape[:2] for kind in self.takes]
        tensors = [in_layout(torch.randn(s, generator=generator), layout).to(dtype) for s in sizes]
        for size in self.weights(shape[1]):
            fan_in = size[-1] * (size[0] if self.function == "clocal" and len(size) > 1 else 1)
            tensors.append(
                (torch.randn(size, generator=generator) / fan_in**0.5).to(weights or dtype)
            )
        return [tensor.to(device).requires_grad_() for tensor in tensors]


def _last_is_fusion(*tensors):
    return tensors[:-1], {"fusion": tensors[-1]}


def _without_biases(x, w1, w2):
    return (x, w1, None, w2, None), {}


def _own_excitation(x, weight):
    def excite(z):
        return torch.sigmoid((z.sum(1) if z.dim() == 3 else z).roll(1, 1) * weight)

    return (x, excite), {}


def _around(pool):
    return Case("channel_attention", "x", lambda c: [(c,)], {"pool": pool}, _own_excitation)


def _window(kernel_size, stride, padding, **options):
    options.update(kernel_size=kernel_size, stride=stride, padding=padding)
    return Case("smooth_max_pool2d", options=options)


TRAIN = {"training": True}

# One case for each function.
MAIN_CASES = {
    "ghp": Case("global_hierarchical_pool"),
    "pool-avg_max": Case("global_pool", options={"pool": "avg_max"}),
    "window": _window(3, 2, 1),
    "grouped": Case(
        "grouped_linear", "z", lambda c: [(_groups(c), 5, c // _groups(c))], {"shuffle": True}
    ),
    "gsamlp": Case("gsamlp", "z", _gsamlp, TRAIN),
    "mixed": Case("mixed_encoding", "z", _mixed, TRAIN),
    "mixed_scale": Case("mixed_encoding_scale", "xz", _mixed),
    "scale": Case("channel_scale", "xz"),
    "gsaca": Case("gsaca", "x", _gsamlp, TRAIN),
    "meca": Case("meca", "x", _mixed, TRAIN),
    "clocal": Case("clocal", "x", _clocal),
    "se": Case("squeeze_excite", "x", _se),
    "eca": Case("eca", "x", lambda c: [(5,)]),
    "fca": Case("fca", "x", _bare_se),
    "around-ghp": _around("ghp"),
}

CASES = {
    **MAIN_CASES,
    "ghp-soft": Case("global_hierarchical_pool", options={"tau": 0.5}),
    **{
        f"pool-{p}": Case("global_pool", options={"pool": p})
        for p in ("avg", "max", "moments", "energy", "dct")
    },
    "window-soft": _window((2, 4), (1, 3), (1, 2), tau=0.5),
    "window-sparse": _window(1, 2, 0),
    "grouped-plain": Case("grouped_linear", "z", lambda c: [_blocks(c)]),
    "gsamlp-eval": Case("gsamlp", "z", _gsamlp),
    "gsaca-avg": Case("gsaca", "x", _gsamlp, {"pool": "avg"}),
    "gsaca-max": Case("gsaca", "x", _gsamlp, {"pool": "max", "dropout": 1.0, **TRAIN}),
    "gsaca-soft": Case("gsaca", "x", _gsamlp, {"tau": 0.5, "dropout": 0.5, **TRAIN}),
    "meca-eval": Case("meca", "x", _mixed),
    "meca-mlp": Case("meca", "x", _mixed, {"fusion": "mlp", "pool": "avg"}),
    "meca-grouped": Case("meca", "x", _mixed, {"fusion": "grouped", "pool": "max"}),
    "meca-mul": Case("meca", "x", _mixed, {"fusion": "mul"}),
    "meca-tensor": Case("meca", "x", lambda c: [*_mixed(c), (1,)], {}, _last_is_fusion),
    "se-bare": Case(
        "squeeze_excite", "x", _bare_se, {"act": "silu", "pool": "ghp"}, _without_biases
    ),
    "se-gelu": Case("squeeze_excite", "x", _se, {"act": "gelu", "pool": "max"}),
    "se-hard": Case("squeeze_excite", "x", _se, {"act": "hardswish", "gate": "hardsigmoid"}),
    "se-leaky": Case("squeeze_excite", "x", _se, {"act": "leaky_relu"}),
    "eca-even": Case("eca", "x", lambda c: [(1, 1, 4)], {"pool": "max", "gate": "hardsigmoid"}),
    "fca-14": Case("fca", "x", _bare_se, {"grid": 14}),
    **{f"around-{p}": _around(p) for p in ("avg", "avg_max", "moments", "energy", "dct")},
}

MODULES = {
    "GSACA": lambda c: ck.GSACA(c, group_width=4),
    "MECA": lambda c: ck.MECA(c, reduction=4, group_width=4),
    "MECA-adaptive": lambda c: ck.MECA(c, reduction=4, fusion="adaptive"),
    "CLocal": ck.CLocal,
    "SqueezeExcite": lambda c: ck.SqueezeExcite(c, reduction=4),
    "ECA": ck.ECA,
    "SRM": ck.SRM,
    "GCT": ck.GCT,
    "FCA": lambda c: ck.FCA(c, reduction=4),
    "CAG": ck.CAG,
    "GSoP": lambda c: ck.GSoP(c, reduction=4),
    "GSAMLP": lambda c: ck.GSAMLP(c, group_width=4),
    "MixedEncoding": lambda c: ck.MixedEncoding(c, reduction=4, group_width=4),
    "GlobalHierarchicalPool2d": lambda c: ck.GlobalHierarchicalPool2d(),
    "HierarchicalPool2d": lambda c: ck.HierarchicalPool2d(3, 2, 1),
    "ChannelAttention": lambda c: ck.ChannelAttention(
        nn.Sequential(nn.Linear(c, c), nn.Sigmoid()), "ghp"
    ),
}


def module_and_input(name, device="cpu", shape=SHAPE, dtype=torch.float32):
    """A module with no weight left at zero or one, and an input for it that requires a gradient."""
    module = MODULES[name](shape[1])
    with torch.no_grad():
        for weight in module.parameters():
            weight.add_(0.2 * torch.randn_like(weight))
    x = torch.randn(shape[:2] if name in ("GSAMLP", "MixedEncoding") else shape)
    return module.to(device, dtype), x.to(device, dtype).requires_grad_()


def over(cases, keep=lambda case: True):
    """Parametrises a test's `case`."""
    chosen = {name: case for name, case in cases.items() if keep(case)}
    return pytest.mark.parametrize("case", chosen.values(), ids=list(chosen))


def takes_feature_map(case):
    return "x" in case.takes


over_modules = pytest.mark.parametrize("name", MODULES)
over_layouts = pytest.mark.parametrize("layout", LAYOUTS)
over_dtypes = pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: str(dtype)[6:])
