"""Seeds, checkpoints, a killed run and a run of two processes."""

import subprocess
import sys

import pytest
import torch

from .launching import REPOSITORY, needs_loopback, torchrun

SHORT = "train tiny-cnn se --epochs 1 --batch-size 16"


def assert_same_run(first, second):
    for part in ("model", "optimizer"):
        left, right = (state[part].get("state", state[part]) for state in (first, second))
        torch.testing.assert_close(left, right, rtol=0, atol=0)
    left, right = (
        [record | {"seconds": 0} for record in state["result"]["history"]]
        for state in (first, second)
    )
    assert left == right


def test_a_killed_run_resumes_to_the_same_bits(arguments, command, checkpoint):
    # Shuffling, augmentation and dropout all draw random numbers here.
    line = "train tiny-cnn gsaca --recipe zhu-lion --data fashion-mnist --epochs 8 --batch-size 4"
    program = [sys.executable, "-m", "experiments", *arguments(line)]
    with subprocess.Popen(program, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True) as process:
        next(printed for printed in process.stdout if printed.startswith("epoch 1/"))
        process.kill()
    assert "resuming after epoch" in command(line)
    command(line, out="whole")
    assert_same_run(checkpoint(), checkpoint("whole"))


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_the_seed_decides_a_run_and_the_loader_processes_do_not(command, checkpoint):
    line = f"{SHORT} --augmentation shift-flip"
    command(line)
    command(f"{line} --workers 1", out="loaded")
    command(f"{line} --seed 1", out="reseeded")
    assert_same_run(checkpoint(), checkpoint("loaded"))
    assert not checkpoint()["model"]["0.1.w1"].equal(checkpoint("reseeded")["model"]["0.1.w1"])


@needs_loopback
def test_two_processes_under_torchrun(arguments, command, checkpoint):
    line = "train tiny-cnn meca --epochs 6 --batch-size 8 --test-images 31"
    finished = torchrun("-m", "experiments", *arguments(line))
    assert finished.returncode == 0, finished.stderr
    printed = finished.stdout
    assert printed.count("result:") == 1
    state = checkpoint()
    assert state["model"]["0.0.1.num_batches_tracked"] == 6 * 4
    # Each of the 31 images is scored once, though the processes' shares differ.
    correct = [record["accuracy"] * 31 / 100 for record in state["result"]["history"]]
    assert correct == pytest.approx([round(count) for count in correct])
    assert round(correct[-1]) == 31
    with pytest.raises(SystemExit, match="processes was 2 and is now 1"):
        command(line)


@pytest.mark.parametrize(
    ("option", "message"),
    [("--epochs 2", "epochs was 1 and is now 2"), ("--precision bf16", "precision was 'fp32'")],
)
def test_other_settings_neither_resume_nor_overwrite(option, message, command, tmp_path):
    command(SHORT)
    (path,) = tmp_path.glob("runs/*/checkpoint.pt")
    before = path.read_bytes()
    with pytest.raises(SystemExit, match=message):
        command(f"{SHORT} {option}")
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: torch.save({"format_version": 2}, path), "format version 2"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
    ],
)
def test_an_unreadable_checkpoint_stops_the_run(spoil, message, command, tmp_path):
    command(SHORT)
    spoil(*tmp_path.glob("runs/*/checkpoint.pt"))
    with pytest.raises(SystemExit, match=message):
        command(SHORT)
