"""A checkpoint that version 0.1.0 wrote after the first of two epochs. Never write it again."""

import shutil
from pathlib import Path

import pytest
import torch

from experiments.networks import build_network
from experiments.settings import Attention

from .tiny_data import write_stripes

RELEASED = Path(__file__).with_name("checkpoint-0.1.0.pt")
LINE = (
    "train tiny-cnn se --recipe zhu-sgd --backend reference --epochs 2 --batch-size 8 "
    "--image-size 8 --augmentation none --learning-rate 0.01 --data"
)


@pytest.fixture
def stored(tmp_path):
    """The released checkpoint, where its run looks for it."""
    folder = tmp_path / "runs/tiny-cnn_stripes_zhu-sgd_se_reference_seed-0"
    folder.mkdir(parents=True)
    return shutil.copyfile(RELEASED, folder / "checkpoint.pt")


def test_it_opens_whole():
    state = torch.load(RELEASED, weights_only=True)
    assert state.keys() == {"format_version", "settings", "result", "model", "optimizer", "scaler"}
    assert state["settings"]["classes"] == ["across", "down"]
    model = build_network("tiny-cnn", Attention("se"), classes=2, image_size=8)
    model.load_state_dict(state["model"])
    torch.testing.assert_close(model.state_dict(), state["model"], rtol=0, atol=0)
    assert len(state["optimizer"]["state"]) == len(list(model.parameters()))


def test_a_run_that_had_diverged_reports_no_accuracy(stored, command, checkpoint, tmp_path):
    state = checkpoint()
    state["model"]["5.bias"][0] = torch.nan
    state["result"]["history"] *= 2
    torch.save(state, stored)
    with pytest.raises(SystemExit, match="NaN or infinite weights"):
        command(LINE, write_stripes(tmp_path / "stripes"))


def test_decomposed_class_names_resume(stored, command, checkpoint, tmp_path):
    # Composed, the first name would sort after the second.
    state = checkpoint()
    state["settings"]["classes"][0] = name = "a\u0301cross"
    torch.save(state, stored)
    folder = write_stripes(tmp_path / "stripes")
    (folder / "across").rename(folder / name)
    assert "resuming after epoch 1" in command(LINE, folder)


def test_it_resumes_to_the_released_result(stored, command, checkpoint, tmp_path):
    first = checkpoint()["result"]["history"][0]
    assert "resuming after epoch 1" in command(LINE, write_stripes(tmp_path / "stripes"))
    state = checkpoint()
    assert state["result"]["history"][0] == first
    assert state["result"]["history"][1]["loss"] == pytest.approx(0.7568092, rel=1e-5)
    assert state["model"]["5.bias"].tolist() == pytest.approx([2.828e-5, -2.828e-5], rel=1e-3)
