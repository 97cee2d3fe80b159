"""The Fashion-MNIST example, for a few steps on made-up images."""

import pytest

import chanattn_kernels as ck
from examples import train_fashion_mnist as example
from tests.experiment_runs.tiny_data import write_fashion_mnist
from tests.support.cases import HAS_GPU


@pytest.fixture
def arguments(tmp_path):
    write_fashion_mnist(tmp_path)
    return ["--size=48", "--batch=8", "--steps=4", "--every=1", f"--data={tmp_path}"]


def test_triton_trains_efficientnet_as_the_reference_does(arguments, capsys, monkeypatch):
    """Planes of 24, 12, 6, 3 and 2, channels-last."""
    monkeypatch.setattr("torch.backends.cudnn.allow_tf32", False)
    monkeypatch.setattr(example, "LARGEST_GAP", 0.01)  # Four steps leave little time to drift.
    example.main([*arguments, "--compare", *([] if HAS_GPU else ["--simulate"])])
    printed = capsys.readouterr().out
    for line in ("back end triton", "The loss fell", "back end reference", "It stays within"):
        assert line in printed


@pytest.mark.parametrize(
    ("losses", "message"), [([2.0, 2.1], "did not fall"), ([2.0, 1.5], "strays")]
)
def test_a_bad_run_fails(losses, message, monkeypatch):
    def train(_):
        return [2.0, 1.0] if ck.backends.selection.chosen() == "reference" else losses

    monkeypatch.setattr(example, "train", train)
    with pytest.raises(SystemExit, match=message):
        example.main(["--compare"])
