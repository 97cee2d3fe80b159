"""Mixed precision, randomness, checkpointing, higher derivatives and frozen inputs."""

import itertools

import pytest
import torch
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import chanattn_kernels as ck
from chanattn_kernels import functional as F
from tests.support.cases import (
    CASES,
    MAIN_CASES,
    module_and_input,
    over,
    over_layouts,
    over_modules,
    takes_feature_map,
)
from tests.support.judge import assert_accurate, on_reference


def results(function, inputs, seed=0):
    torch.manual_seed(seed)
    y = function(*inputs)
    return y, *torch.autograd.grad(y, inputs, y.detach().cos())


@over(MAIN_CASES)
@pytest.mark.parametrize("low", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("low_input", [True, False])
def test_autocast_changes_nothing(backend, case, low, low_input):
    inputs = case.inputs(
        dtype=low if low_input else torch.float32, device=backend, weights=torch.float32
    )
    found = results(torch.autocast(backend, low)(lambda *tensors: case(*tensors)), inputs)
    assert [t.dtype for t in found] == [t.dtype for t in (inputs[0], *inputs)]
    assert all(map(torch.equal, found, results(case, inputs)))


@over_modules
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("autocast", [True, False])
def test_modules_with_fp32_weights_keep_the_input_dtype(kernels, name, dtype, autocast):
    module, x = module_and_input(name, kernels)
    x = x.detach().to(dtype).requires_grad_()
    with torch.autocast(kernels, torch.bfloat16 if dtype == torch.float32 else dtype, autocast):
        y = module(x)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype) == (dtype, dtype)
    assert all(
        w.grad.dtype == torch.float32 and w.grad.isfinite().all() for w in module.parameters()
    )


@pytest.mark.parametrize("name", ["GSACA", "MECA", "CLocal", "SqueezeExcite", "ECA", "GCT"])
def test_an_overflow_reaches_the_grad_scaler(backend, name):
    module, x = module_and_input(name, backend)
    before = [weight.detach().clone() for weight in module.parameters()]
    scaler, optimizer = (
        torch.amp.GradScaler(backend, 2.0**20),
        torch.optim.SGD(module.parameters(), 1),
    )
    scaler.scale(module(x.half()).float().sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 2.0**19
    assert all(map(torch.equal, before, module.parameters()))


@over(MAIN_CASES)
@over_layouts
def test_repeats_are_bit_identical(backend, case, layout):
    torch.use_deterministic_algorithms(True, warn_only=backend == "cuda")  # cuBLAS needs a setting.
    inputs = case.inputs(device=backend, layout=layout)
    assert all(map(torch.equal, results(case, inputs), results(case, inputs)))


def test_the_random_branch_is_fair_and_the_idle_one_gets_zeros(backend):
    z, w1, w2, w3, theta = inputs = CASES["mixed"].inputs((2, 6), device=backend)
    branches = [F.mixed_encoding(*inputs, fusion=fusion) for fusion in ("mlp", "grouped")]
    grouped = 0
    for seed in range(40):
        gate, _, *gradients = results(CASES["mixed"], inputs, seed)
        taken = [torch.equal(gate, branch) for branch in branches].index(True)
        assert [bool(gradient.any()) for gradient in gradients] == [not taken] * 3 + [bool(taken)]
        grouped += taken
    assert 10 <= grouped <= 30
    torch.testing.assert_close(F.mixed_encoding(z, w1, w2, w3, theta), sum(branches) / 2)


def test_dropout_drops_its_share_and_a_dropped_gate_is_a_half(backend):
    z, eye = torch.ones(64, 32, device=backend), torch.eye(32, device=backend)[None]
    logits = F.gsamlp(z, 0 * eye, eye, eye, training=True)  # 1 − g
    dropped = logits == 0.5
    assert 0.16 < dropped.float().mean() < 0.24
    torch.testing.assert_close(logits[~dropped], torch.sigmoid(-z / 0.8)[~dropped])


@over(CASES, lambda case: not case.options.get("training"))
def test_evaluation_draws_nothing(case):
    inputs, state = case.inputs(), torch.get_rng_state()
    case(*inputs)
    assert torch.equal(state, torch.get_rng_state())


def _selectively():
    return create_selective_checkpoint_contexts(lambda *_, **__: CheckpointPolicy.PREFER_RECOMPUTE)


@over(MAIN_CASES)
@pytest.mark.parametrize(
    "options",
    [
        {"use_reentrant": True},
        {"use_reentrant": False},
        {"use_reentrant": False, "context_fn": _selectively},
    ],
    ids=["reentrant", "plain", "selective"],
)
def test_checkpointing_repeats_the_draws(backend, case, options):
    inputs = case.inputs(device=backend)
    expected = results(case, inputs)
    torch.manual_seed(0)
    y = checkpoint(case, *inputs, **options)
    y.backward(y.detach().cos())
    assert all(map(torch.equal, (y, *[t.grad for t in inputs]), expected))


def penalised(function):
    def call(*inputs):
        y = function(*inputs)
        return torch.autograd.grad(y.square().sum(), inputs[0], create_graph=True)[0]

    return call


@over(MAIN_CASES)
@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_gradient_penalty(kernels, case, checkpointed):
    function = (lambda *t: checkpoint(case, *t, use_reentrant=False)) if checkpointed else case
    inputs = case.inputs(dtype=torch.float64, device=kernels)
    torch.testing.assert_close(
        results(penalised(function), inputs), on_reference(results, penalised(case), inputs)
    )


@over({name: CASES[name] for name in ("ghp", "window")})
def test_a_penalty_in_fp32_has_no_noise_of_size_one_over_tau(backend, case):
    def plain(x):
        peaks = torch.nn.functional.max_pool2d(x, 3, case.options.get("stride", 3), 1)
        return peaks if case.options else peaks.mean((2, 3))

    inputs = case.inputs(device=backend)
    torch.testing.assert_close(results(penalised(case), inputs), results(penalised(plain), inputs))


def test_a_penalty_where_one_input_comes_from_another(kernels):
    def function(x, z, theta):
        return F.channel_scale(x, F.gsamlp(x.mean((2, 3)) * z, theta, theta, theta))

    inputs = CASES["scale"].inputs(dtype=torch.float64, device=kernels)
    inputs.append(torch.randn(4, 4, 4, dtype=torch.float64, device=kernels, requires_grad=True))
    torch.testing.assert_close(
        results(penalised(function), inputs), on_reference(results, penalised(function), inputs)
    )


@over_modules
def test_torch_func(kernels, name):
    module, x = module_and_input(name, kernels, dtype=torch.float64)
    weights = dict(module.eval().named_parameters())

    def loss(weights, sample):
        return torch.func.functional_call(module, weights, sample[None]).sin().sum()

    dweights, dx = torch.func.vmap(torch.func.grad(loss, (0, 1)), (None, 0))(weights, x)
    for i, sample in enumerate(x):
        expected = torch.autograd.grad(loss(weights, sample), [sample, *weights.values()])
        torch.testing.assert_close([dx[i], *[d[i] for d in dweights.values()]], list(expected))
    tangent = torch.randn_like(x[0])
    slope = torch.func.jvp(lambda sample: loss(weights, sample), (x[0],), (tangent,))[1]
    torch.testing.assert_close(slope, (dx[0] * tangent).sum())


@over(MAIN_CASES)
def test_vmap_over_a_backward(kernels, case):
    x, *rest = case.inputs(dtype=torch.float64, device=kernels)
    y = case(x, *rest)
    grads = torch.randn(3, *y.shape, dtype=y.dtype, device=kernels)

    def backward(grad):
        return torch.autograd.grad(y, x, grad, retain_graph=True)[0]

    torch.testing.assert_close(torch.vmap(backward)(grads), torch.stack(list(map(backward, grads))))


@over(MAIN_CASES)
def test_each_gradient_on_its_own(kernels, case):
    inputs = case.inputs(device=kernels)
    for wanted in range(len(inputs)):
        assert_accurate(
            case, [t.detach().requires_grad_(i == wanted) for i, t in enumerate(inputs)]
        )


def allocated_bytes(function):
    with torch.profiler.profile(profile_memory=True) as run:
        function()
    return sum(max(0, event.self_cpu_memory_usage) for event in run.events())


@over({name: CASES[name] for name in ("gsaca-avg", "meca-eval", "se", "clocal")})
def test_no_memory_goes_to_gradients_that_nobody_asked_for(case):
    x, *weights = case.inputs()
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert allocated_bytes(lambda: case(x, *weights)) == x.nbytes
    frozen, grad = [w.detach() for w in weights], torch.ones_like(x)
    y = case(x, *frozen)
    assert allocated_bytes(lambda: torch.autograd.grad(y, x, grad)) == x.nbytes
    y = case(x.detach(), *weights)
    assert allocated_bytes(lambda: torch.autograd.grad(y, weights, grad)) == sum(
        w.nbytes for w in weights
    )


@over(MAIN_CASES, takes_feature_map)
def test_what_is_saved_does_not_grow_with_the_feature_map(kernels, case):
    def extra_bytes(side):
        inputs, saved = case.inputs((2, 16, side, side), device=kernels), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            case(*inputs)
        given = {t.data_ptr() for t in inputs}
        return sum(t.nbytes for t in saved if t.data_ptr() not in given)

    assert extra_bytes(6) <= 12 * 4 * 2 * 16
    assert extra_bytes(30) <= extra_bytes(6) + 2 * 2 * 16 * 10 * 10


@pytest.mark.parametrize(
    ("uses_y", "uses_gate", "uses_z"),
    [p for p in itertools.product([1, 0], repeat=3) if p[0] or p[1]],
)
def test_losses_and_hooks_on_a_gate_of_ones_own(kernels, uses_y, uses_gate, uses_z):
    def function(x, weight):
        gates = []

        def excite(z):
            gates.append(torch.sigmoid(weight * (z.relu_() if uses_z else torch.ones_like(z))))
            gates[0].register_hook(lambda grad: 3 * grad)
            return gates[0]

        y = F.channel_attention(x, excite, pool="avg")
        return x.mean((2, 3)) + (y.sum((2, 3)) if uses_y else 0) + (gates[0] if uses_gate else 0)

    assert_accurate(function, CASES["around-avg"].inputs(device=kernels))


def test_a_backward_uses_the_back_end_of_its_forward(monkeypatch):
    module, x = module_and_input("GSACA")
    with ck.use_backend("cpp"):
        y = module(x)
    monkeypatch.setattr("chanattn_kernels.backends.reference.pipeline.evaluate", None)
    with ck.use_backend("reference"):
        y.sum().backward()
    assert x.grad.isfinite().all()
