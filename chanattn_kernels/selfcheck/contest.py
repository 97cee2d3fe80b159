"""One subject on one case: its contenders, checked and then timed."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from . import accuracy, subjects, timing
from .case import Case
from .timing import Step

CHECKED_SAMPLES = 2
COMPILED = ("ours compiled", "compiled", "max-autotune")


class Trial(NamedTuple):
    """`mode` is "train" (forward plus backward), "infer", or "autocast" (train, fp32 weights)."""

    subject: str
    case: Case
    mode: str
    compiles: bool = False
    max_autotune: bool = False


class _Replay(NamedTuple):
    """A graph holds only addresses. The step that it recorded keeps their tensors alive."""

    graph: torch.cuda.CUDAGraph
    step: Step

    def __call__(self) -> None:
        self.graph.replay()


class Contest:
    """Ours and its baselines on the same inputs and weights. Contenders named "ours…" are ours."""

    def __init__(self, trial: Trial, device: torch.device) -> None:
        torch.manual_seed(0)
        self.trial, self.device = trial, device
        self.subject = subjects.SUBJECTS[trial.subject]
        self.trains = trial.mode != "infer"
        self.dtype = getattr(torch, trial.case.dtype)
        self.module = self.subject.build(trial.case.shape)
        self.module.to(device, torch.float32 if trial.mode == "autocast" else self.dtype)
        # A BatchNorm over the batch cannot train on one sample.
        self.has_norm = any(isinstance(layer, nn.BatchNorm1d) for layer in self.module.modules())
        self.module.train(self.trains and not (self.has_norm and trial.case.batch == 1))
        self.inputs = [self._inputs() for _ in range(self._buffer_count())]
        self.functions: dict[str, Callable[..., Tensor]] = {
            "ours": self.module,
            "eager": subjects.plain_form(self.module),
        }
        if trial.compiles:
            torch.compiler.reset()
            self.functions["ours compiled"] = _compiled(self.module)
            self.functions["compiled"] = _compiled(self.functions["eager"])
        if trial.max_autotune:
            self.functions["max-autotune"] = _compiled(
                self.functions["eager"], "max-autotune-no-cudagraphs"
            )

    def check(self) -> None:
        """Ours by the accuracy rule; the baselines only forward, as they treat ties otherwise."""
        few = [t[:CHECKED_SAMPLES].detach().requires_grad_(self.trains) for t in self.inputs[0]]
        was_training = self.module.training
        # A bias before a training BatchNorm has no gradient but rounding noise.
        function, weights = accuracy.as_function(
            self.module.train(was_training and not self.has_norm)
        )
        grad = None
        if self.trial.subject in subjects.NEIGHBOURS:
            # Among so many elements, rounding would decide a few maxima and corners of the ReLU.
            few = [t.detach().bfloat16().to(t.dtype).requires_grad_(self.trains) for t in few]
            y = function(*few, *weights).detach()
            grad = torch.randn_like(y) * (y.abs() > 1e-3)
        errors = accuracy.find_errors(function, function, [*few, *weights], grad)
        self.module.eval()
        with torch.no_grad(), self._autocast():
            ours = self.module(*few).float()
            # A baseline rounds every step to the input's dtype: this catches a wrong formula only.
            allowed = math.sqrt(torch.finfo(self.dtype).eps) * ours.norm()
            for name, baseline in self.functions.items():
                if name not in COMPILED and not (baseline(*few) - ours).norm() <= allowed:
                    errors.append(f"{name} computes something else")
        self.module.train(was_training)
        if errors:
            raise AssertionError(f"{self.trial}: {errors}")

    def steps(self) -> dict[str, Step]:
        with torch.no_grad():
            grads = [torch.randn_like(self.module(*inputs)) for inputs in self.inputs]
        return {
            name: _in_rotation(
                [self._step(function, *pair) for pair in zip(self.inputs, grads, strict=True)]
            )
            for name, function in self.functions.items()
        }

    def other_steps(self) -> dict[str, Step]:
        """Contenders that are no function of PyTorch tensors."""
        return {}

    def run(self) -> dict[str, Any]:
        """One row of a result file."""
        self.check()
        steps, passes = (
            self.steps() | self.other_steps(),
            sum(self.subject.passes[: 1 + self.trains]),
        )
        if self.trial.compiles and self.device.type == "cuda":
            steps |= {f"{name}, replayed": self.replayed(step) for name, step in steps.items()}
        if self.trial.compiles and passes:
            target = torch.empty_like(self.inputs[0][0])
            feature_maps = [inputs[0].detach() for inputs in self.inputs]
            steps["copy"] = _in_rotation([functools.partial(target.copy_, x) for x in feature_maps])
            steps["clone"] = _in_rotation([x.clone for x in feature_maps])
        with torch.set_grad_enabled(self.trains):
            seconds = timing.time_in_turns(steps, self.device)
        for name in seconds.keys() & {"copy", "clone"}:
            seconds[name] *= passes / 2  # One copy is two passes.
        case = self.trial.case
        return {
            "subject": self.trial.subject,
            "mode": self.trial.mode,
            "case": case.label,
            "network": case.shape.network,
            "bytes": math.prod(case.size) * self.dtype.itemsize,
            "microseconds": {name: round(1e6 * value, 1) for name, value in seconds.items()},
        }

    def _inputs(self) -> list[Tensor]:
        case = self.trial.case
        return [
            (
                case.random_feature_map(self.device)
                if kind == "x"
                else torch.rand(case.size[:2], device=self.device, dtype=self.dtype)
            ).requires_grad_(self.trains)
            for kind in self.subject.takes
        ]

    def _buffer_count(self) -> int:
        """On a GPU, inputs rotate through buffers that together exceed L2 (up to 64 of them)."""
        if self.device.type != "cuda":
            return 1
        cache = torch.cuda.get_device_properties(self.device).L2_cache_size
        return min(64, 1 + 2 * cache // (math.prod(self.trial.case.size) * self.dtype.itemsize))

    def _autocast(self) -> contextlib.AbstractContextManager[Any]:
        if self.trial.mode != "autocast":
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, self.dtype)

    def _step(self, function: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor) -> Step:
        if not self.trains:
            return lambda: function(*inputs)
        weights = list((function if isinstance(function, nn.Module) else self.module).parameters())
        if self.trial.mode == "autocast":
            function = torch.autocast(self.device.type, self.dtype)(function)
        return timing.training_step(function, inputs, weights, grad)

    def replayed(self, step: Step) -> Step:
        """The step as CUDA graphs, one for each buffer."""
        stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        graphs = [torch.cuda.CUDAGraph() for _ in self.inputs]
        with torch.set_grad_enabled(self.trains):
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                step()
            for graph in graphs:
                with torch.cuda.graph(graph, pool, stream):
                    step()
        return _in_rotation([_Replay(graph, step) for graph in graphs])


def _compiled(function: Callable[..., Tensor], mode: str | None = None) -> Callable[..., Tensor]:
    # Each process tunes the launches anew: a stored choice may have been made on a shared GPU.
    options: dict[str, Any] | None = None if mode else {"autotune_local_cache": False}
    return torch.compile(function, dynamic=False, fullgraph=True, mode=mode, options=options)


def _in_rotation(steps: list[Any]) -> Step:
    if len(steps) == 1:
        return steps[0]
    turns = itertools.cycle(steps)
    return lambda: next(turns)()
