"""A bad argument is named before any kernel runs."""

import pytest
import torch

import chanattn_kernels as ck
from chanattn_kernels import functional as F
from chanattn_kernels import reference
from tests.support.cases import (
    CASES,
    MAIN_CASES,
    MODULES,
    module_and_input,
    over,
    over_modules,
    takes_feature_map,
)

BAD = (ValueError, TypeError)


@pytest.fixture(autouse=True)
def _no_kernel_may_run(monkeypatch):
    monkeypatch.setattr("chanattn_kernels.backends.planning.make_plan", None)


def replaced(inputs, index, value):
    return [*inputs[:index], value, *inputs[index + 1 :]]


def checked_inputs(case):
    """The weight of `channel_attention`'s excitation is not ours to check."""
    inputs = case.inputs()
    return inputs, range(1 if case.function == "channel_attention" else len(inputs))


@over(MAIN_CASES)
@pytest.mark.parametrize("api", [F, reference], ids=["functional", "reference"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.detach().long(), r"\w must be float16, .* got torch.int64"),
        (lambda t: t.to(torch.complex64), r"\w must be float16, .* got torch.complex64"),
        (lambda t: t.tolist(), r"\w must be a Tensor; got list"),
        (lambda t: t.detach().to_sparse(), r"\w must be an ordinary strided tensor"),
        (lambda t: t.new_ones((2,) * 6), r"\w must have shape .*\(2, 2, 2, 2, 2, 2\)"),
        (lambda t: t.new_ones(()), r"\w must have shape .*got \(\)"),
    ],
    ids=["integer", "complex", "list", "sparse", "rank6", "rank0"],
)
def test_each_tensor(case, api, spoil, message):
    inputs, indices = checked_inputs(case)
    for index in indices:
        with pytest.raises(BAD, match=message):
            case(*replaced(inputs, index, spoil(inputs[index])), api=api)


@over(MAIN_CASES, lambda case: len(checked_inputs(case)[1]) > 1)
def test_mixed_devices(case):
    inputs = case.inputs()
    for index in range(1, len(inputs)):
        with pytest.raises(ValueError, match=r"\w must be on the device of [xz], cpu; got meta"):
            case(*replaced(inputs, index, inputs[index].to("meta")))


@over(
    MAIN_CASES,
    lambda case: len(checked_inputs(case)[1]) > 1 and case.function not in ("eca", "clocal"),
)
def test_wrong_channel_count(case):
    x, *rest = case.inputs()
    with pytest.raises(ValueError, match=r"\w must have shape .*12"):
        case(x[:, :12], *rest)


@over(MAIN_CASES, takes_feature_map)
@pytest.mark.parametrize("shape", [(2, 16, 0, 7), (2, 16, 5, 0)])
def test_an_empty_plane(case, shape):
    with pytest.raises(ValueError, match="x must have at least one channel and position"):
        case(*case.inputs(shape))


@over(CASES, lambda case: case.is_planar)
@pytest.mark.parametrize("shape", [(2, 16, 5), (2, 16, 3, 4, 5)])
def test_planar_pooling_says_that_it_is_2d(case, shape):
    with pytest.raises(ValueError, match=r"x must have shape \(N, C, H, W\), since .* is 2-D"):
        case(*case.inputs(shape))


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        *[
            (name, "tau", tau)
            for name in ("ghp", "gsaca", "meca", "window")
            for tau in (0, -1.0, 1e-31, 1e31, float("nan"), "1", None)
        ],
        ("ghp", "tau", torch.tensor(1.0)),
        *[
            (name, "dropout", p)
            for name in ("gsamlp", "gsaca-avg")
            for p in (-0.1, 1.1, float("nan"))
        ],
        *[
            (name, "pool", pool)
            for name in ("gsaca", "meca", "se", "eca")
            for pool in ("mean", "", "energy", None, [])
        ],
        ("pool-avg", "pool", "window"),
        ("around-avg", "pool", ""),
        *[("meca", "fusion", fusion) for fusion in ("adaptive", "tensor", 0.5, torch.ones(2))],
        ("se", "act", "tanh"),
        ("se", "act", torch.nn.ReLU()),
        ("eca", "gate", "relu"),
        ("fca", "grid", 6),
        *[("window", "kernel_size", size) for size in (0, 2.0, (3, 3, 3), 11)],
        ("window", "stride", 0),
        ("window", "padding", 2),
    ],
    ids=str,
)
def test_options(name, option, value):
    with pytest.raises(BAD, match=f"{option} must"):
        CASES[name](*CASES[name].inputs(), **{option: value})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ck.GSACA(0), "channels must be at least 1; got 0"),
        (lambda: ck.GSACA(16.0), "channels must be an int"),
        (lambda: ck.GSACA(16, groups=3), "groups must divide channels, 16; got 3"),
        (lambda: ck.GSACA(16, group_width=0), "group_width must be at least 1"),
        (lambda: ck.GSACA(16, dropout=2), "dropout must lie in"),
        (lambda: ck.MECA(16, tau=0), "tau must lie in"),
        (lambda: ck.MECA(16, fusion="max"), "fusion must be one of"),
        (lambda: ck.MECA(16, rd_channels=0), "rd_channels must be at least 1"),
        (lambda: ck.SqueezeExcite(16, pool="mean"), "pool must be one of"),
        (lambda: ck.CLocal(16, kernel_size=0), "kernel_size must be at least 1"),
        (lambda: ck.ChannelAttention(None), "excite must be a module"),
        (lambda: ck.HierarchicalPool2d(3, avg_stride=2), "avg_stride needs"),
        (lambda: ck.use_backend("cuda").__enter__(), "name must be one of"),
        (lambda: ck.backend_for([1.0]), "x must be a Tensor"),
    ],
)
def test_constructors(build, message):
    with pytest.raises(BAD, match=message):
        build()


@pytest.mark.parametrize(
    "name", [name for name in MODULES if "Pool" not in name and name != "ChannelAttention"]
)
def test_modules_refuse_another_channel_count(name):
    module, x = module_and_input(name)
    with pytest.raises(ValueError, match="12"):
        module(x[:, :12])


@over_modules
def test_modules_refuse_integers(name):
    module, x = module_and_input(name)
    with pytest.raises(TypeError, match=r"[xz] must be float16"):
        module(x.long())
