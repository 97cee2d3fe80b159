"""A contest with the baselines that need other libraries."""

import onnxruntime
import timm.layers
import torch
import torchvision
from torch import nn

import chanattn_kernels as ck
from chanattn_kernels.selfcheck import subjects
from chanattn_kernels.selfcheck.contest import COMPILED, Contest, Trial
from chanattn_kernels.selfcheck.timing import Step


class FullContest(Contest):
    """A trial that compiles also meets torchvision, timm and ONNX Runtime."""

    def __init__(self, trial: Trial, device: torch.device) -> None:
        super().__init__(trial, device)
        if trial.compiles:
            self.functions |= _library_blocks(self.module)

    def other_steps(self) -> dict[str, Step]:
        suits_onnx = (self.trial.mode, self.device.type, self.dtype) == (
            "infer",
            "cpu",
            torch.float32,
        )
        return {"onnxruntime": self._onnx_step()} if self.trial.compiles and suits_onnx else {}

    def _onnx_step(self) -> Step:
        plain = subjects.plain_form(self.module)
        wrapper = subjects.Function(lambda _, *inputs: plain(*inputs), plain, self.module).eval()
        program = torch.onnx.export(wrapper, tuple(self.inputs[0]), verbose=False)
        assert program is not None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry(
            "session.force_spinning_stop", "1"
        )  # Others need the cores.
        session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
        # ONNX has no channels-last layout, so it gets its input as it likes it.
        feed = {
            given.name: t.contiguous().numpy()
            for given, t in zip(session.get_inputs(), self.inputs[0], strict=True)
        }
        torch.testing.assert_close(
            torch.from_numpy(session.run(None, feed)[0]),
            plain(*self.inputs[0]),
            rtol=1e-3,
            atol=1e-3,
            check_stride=False,
        )
        return lambda: session.run(None, feed)


def warm_compile_cache(trial: Trial, device: torch.device) -> None:
    """Compiles a trial's contenders, so that a later process finds them on disk.

    Several processes do this at once, so no timing of theirs may be kept. Max-autotune writes its
    timings' winners into the code, and is left to the process that has the GPU to itself.
    """
    contest = Contest(trial._replace(max_autotune=False), device)
    with torch.set_grad_enabled(contest.trains):
        for name, step in contest.steps().items():
            if name in COMPILED:
                step()


def _library_blocks(module: nn.Module) -> dict[str, nn.Module]:
    """The same block from torchvision and timm, with the same weights."""
    blocks: dict[str, nn.Module] = {}
    if isinstance(module, ck.SqueezeExcite):
        channels, hidden = module.channels, module.rd_channels
        blocks["torchvision"] = torchvision.ops.SqueezeExcitation(channels, hidden)
        blocks["timm"] = timm.layers.SEModule(channels, rd_channels=hidden)
    elif isinstance(module, ck.ECA):
        blocks["timm"] = timm.layers.EcaModule(kernel_size=module.kernel_size)
    for block in blocks.values():
        for theirs, ours in zip(block.parameters(), module.parameters(), strict=True):
            theirs.data = ours.detach().clone().view(theirs.shape)
    return blocks
