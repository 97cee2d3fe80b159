"""The plain route, which exported models take, and so do devices with no kernels."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor, nn

import chanattn_kernels as ck
from chanattn_kernels.selfcheck import baselines, timing
from chanattn_kernels.selfcheck.results import Row

SHAPE = (8, 96, 56, 56)
LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


def measure(device: torch.device) -> Iterator[Row]:
    for block in (ck.GSACA, ck.MECA):
        for dynamo in (True, False):
            yield _onnx_inference(block(SHAPE[1]).eval(), dynamo)
        for layout, dtype in itertools.product(LAYOUTS, (torch.float32, torch.bfloat16)):
            yield _step_without_kernels(block(SHAPE[1], device=device, dtype=dtype), layout)


class _PlainForm(nn.Module):
    """The block with `max_pool2d` and a mean, as a module for the exporters."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        return baselines.plain_form(self.block)(x)


def _onnx_inference(block: nn.Module, dynamo: bool) -> Row:
    x = torch.randn(SHAPE)
    forms = {"ours": block, "plain": _PlainForm(block).eval()}
    steps = {name: _onnx_step(form, x, dynamo) for name, form in forms.items()}
    exporter = "torch.export" if dynamo else "TorchScript"
    return _row(f"{type(block).__name__} in ONNX Runtime, by {exporter}", steps, x.device)


def _onnx_step(module: nn.Module, x: Tensor, dynamo: bool) -> timing.Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # A session that spins after its turn would slow the other one.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(
            module, (x,), path, dynamo=dynamo, input_names=["x"], external_data=False, verbose=False
        )
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x.numpy()})


def _step_without_kernels(block: nn.Module, layout: str) -> Row:
    weights = list(block.parameters())
    x = torch.randn(SHAPE).to(weights[0]).contiguous(memory_format=LAYOUTS[layout])
    x, grad = x.requires_grad_(), torch.randn_like(x)
    forms: dict[str, Callable[..., Tensor]] = {"ours": block, "plain": baselines.plain_form(block)}
    steps = {name: timing.training_step(form, [x], weights, grad) for name, form in forms.items()}
    dtype = str(x.dtype).removeprefix("torch.")
    with ck.use_backend("reference"):
        return _row(f"{type(block).__name__} step, no kernels, {layout} {dtype}", steps, x.device)


def _row(what: str, steps: dict[str, timing.Step], device: torch.device) -> Row:
    seconds = timing.time_in_turns(steps, device, rounds=15)
    return {
        "what": what,
        **{f"{name}, µs": round(1e6 * value) for name, value in seconds.items()},
        "ours / plain": round(seconds["ours"] / seconds["plain"], 2),
    }
