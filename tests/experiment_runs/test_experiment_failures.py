"""A full disk, too little memory, and numbers that turn NaN."""

import errno
import itertools
import math
import os

import pytest
import torch

from experiments import training
from experiments.tasks import Classification

from .launching import needs_loopback, torchrun

LINE = "train tiny-cnn se --epochs 2 --batch-size 8 --image-size 8"  # Four steps an epoch.


def from_call(first, owner, name, replacement, monkeypatch, last=math.inf):
    """Calls from `first` to `last` go to `replacement`, with the original as first argument."""
    original, calls = getattr(owner, name), itertools.count(1)

    def patched(*args):
        return replacement(original, *args) if first <= next(calls) <= last else original(*args)

    monkeypatch.setattr(owner, name, patched)


def no_space(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def nan_loss(loss, *args):
    return loss(*args) * torch.nan


def test_a_full_disk_leaves_the_last_checkpoint(command, checkpoint, tmp_path, monkeypatch):
    from_call(2, os, "fsync", no_space, monkeypatch, last=2)
    with pytest.raises(SystemExit, match=r"checkpoint\.pt: No space left"):
        command(LINE)
    assert [path.name for path in tmp_path.glob("runs/*/*")] == ["checkpoint.pt"]
    assert len(checkpoint()["result"]["history"]) == 1
    assert "resuming after epoch 1" in command(LINE)


def test_a_full_disk_leaves_the_last_report(command, tmp_path, monkeypatch):
    def files():
        return {path: path.read_bytes() for path in tmp_path.glob("runs/li-2*")}

    line = "table li-2 --epochs 1 --batch-size 2 --train-images 2 --image-size 4 --seeds 0"
    command(line, 1)
    before = files()
    from_call(3, os, "fsync", no_space, monkeypatch)
    with pytest.raises(SystemExit, match=r"li-2\.png: No space left"):
        command(line)
    assert files() == before


def test_too_little_memory_is_explained(command, monkeypatch):
    monkeypatch.setattr(Classification, "loss", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(SystemExit, match="out of memory; lower --image-size"):
        command(LINE)


def spoil(name, value):
    def step(original, trainer, *args):
        loss = original(trainer, *args)
        trainer.model.state_dict()[name].fill_(value)
        return loss

    return (8, training._Trainer, "_step", step)


@pytest.mark.parametrize(
    ("fault", "precision", "what"),
    [
        ((8, Classification, "loss", nan_loss), "fp32", "the loss"),
        ((5, Classification, "loss", nan_loss), "fp16", "the loss"),
        (spoil("5.bias", math.nan), "fp32", "the weights"),
        (spoil("0.0.1.running_var", math.inf), "fp16", "the weights"),
        (spoil("5.weight", 3e38), "fp32", "the outputs for the test images"),
    ],
)
def test_divergence_stops_the_run(fault, precision, what, command, checkpoint, monkeypatch, capsys):
    from_call(*fault, monkeypatch)
    with pytest.raises(SystemExit, match=f"{what} turned NaN"):
        command(f"{LINE} --precision {precision}")
    assert capsys.readouterr().out.count("accuracy") == 1
    assert len(checkpoint()["result"]["history"]) == 1


def test_a_step_that_fp16_skips_is_normal(command, checkpoint, monkeypatch):
    from_call(2, Classification, "loss", nan_loss, monkeypatch, last=2)
    command(f"{LINE} --precision fp16")
    assert [math.isfinite(each["loss"]) for each in checkpoint()["result"]["history"]] == [True] * 2


@needs_loopback
def test_a_failure_in_one_process_stops_both():
    printed = torchrun("-m", "tests.experiment_runs.failing_process").stdout
    messages = ("the loss turned NaN", "the weights turned NaN", "no space")
    assert [printed.count(message) for message in messages] == [2, 2, 2]
