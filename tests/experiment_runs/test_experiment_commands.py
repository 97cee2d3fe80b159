"""The command line's options, errors and tables."""

import json

import pytest
from matplotlib.figure import Figure
from PIL import Image

from experiments.settings import Attention
from experiments.tables import TABLES
from experiments.tables.catalog import Row
from experiments.tables.outcome import Outcome
from experiments.tables.report import markdown_table, verdicts

from .tiny_data import write_classes


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_learns_in_every_precision(precision, command, checkpoint):
    line = "train tiny-cnn gsaca --epochs 3 --batch-size 4 --image-size 12 --channels-last"
    command(f"{line} --precision {precision}")
    state = checkpoint()
    assert state["result"]["history"][-1]["accuracy"] == 100
    assert state["model"]["1.0.0.weight"].stride(1) == 1
    assert ("scale" in state["scaler"]) == (precision == "fp16")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tiny-cnn se --fusion mul", "--fusion is for meca; the block is se"),
        ("tiny-cnn se --data cifar-10", "a folder of images or one of cifar10"),
        ("tiny-cnn se --data voc", "voc is for detection"),
        ("tiny-cnn se", "only 32 images"),
        ("tiny-cnn se --batch-size 1", "two or more images"),
        ("tiny-cnn se --image-size 2", "at least 4"),
        ("tiny-cnn se --epochs 0", "--epochs: must be at least 1"),
        ("tiny-cnn se --learning-rate nan", "must be positive"),
        ("tiny-cnn se --seed -1", "--seed: must be at least 0"),
        ("tiny-cnn se --learning-rate 1e39", "at most 1e+30"),
        ("tiny-cnn se --image-size 1000000000", "at most 8192"),
        ("tiny-cnn se --workers 1000000", "at most 512"),
        ("tiny-cnn se --bit-depth 17", "at most 16"),
        ("tiny-cnn se --test-data other", "--test-data is for a folder of images"),
        *(
            (f"tiny-cnn meca --{option} {10**30}", f"--{option}: must be at least 1 and at most")
            for option in (
                *("epochs", "batch-size", "train-images", "test-images"),
                *("reduction", "group-width"),
            )
        ),
    ],
)
def test_bad_options_are_explained(line, message, command, capsys):
    with pytest.raises(SystemExit) as stop:
        command(f"train {line}")
    assert message in f"{stop.value.code} {capsys.readouterr().err}"


def test_a_table_is_printed_beside_the_papers_figures(command, tmp_path):
    printed = command("table li-2 --seeds 0 --epochs 1 --batch-size 2 --train-images 2")
    report = (tmp_path / "runs/li-2.md").read_text(encoding="utf-8")
    assert report in printed
    rows = [line.replace(" ", "").split("|") for line in report.splitlines() if "|" in line]
    assert [(row[2], row[5]) for row in rows[2:]] == [
        ("none", "84.5"),
        ("se", "85.6"),
        ("clocal", "86.8"),
    ]
    assert "Changed from the table's recipe: batch_size 2, epochs 1" in report
    with Image.open(tmp_path / "runs/li-2.png") as plot:
        assert plot.format == "PNG"


def test_a_table_takes_a_limited_number_of_seeds(command, capsys):
    with pytest.raises(SystemExit):
        command("table li-2 --seeds", *range(1001))
    assert "at most 1000 seeds" in capsys.readouterr().err


@pytest.mark.parametrize("data", ["cifar10", "cifar100", "pets"])
def test_the_papers_figures_stay_with_the_papers_data(data, command, tmp_path, monkeypatch):
    titles = []
    monkeypatch.setattr(Figure, "suptitle", lambda figure, title, **_: titles.append(title))
    source = write_classes(tmp_path / data) if data == "pets" else data
    line = "table li-2 --seeds 0 --epochs 1 --batch-size 2 --train-images 2 --image-size 4 --data"
    report = command(line, source).split("##")[1]
    is_papers = data == "cifar10"
    assert titles == ["Li, Table II: plain-cnn" if is_papers else f"{data}: plain-cnn"]
    assert report.startswith(f" {titles[0]}\n")
    assert (", paper" in report) == ("| 84.5 " in report) == is_papers
    record = json.loads((tmp_path / "runs/li-2.json").read_text())
    assert record["recipes"]["li"]["data"] == str(source)
    assert "84.5" not in str(record["rows"])


def test_the_fashion_mnist_table_skips_finished_runs(command, tmp_path):
    line = "table fashion-mnist --epochs 1 --batch-size 16 --image-size 8"
    first, second = command(line), command(line)
    assert (first.count("starting"), second.count("already finished")) == (24, 24)
    assert first.split("##")[1] == second.split("##")[1]
    assert first.count("cpp minus reference") == 3
    record = json.loads((tmp_path / "runs/fashion-mnist.json").read_text())
    assert [len(row["accuracy"]) for row in record["rows"]] == [3] * 8
    assert [row["backend"] for row in record["rows"]] == ["cpp"] * 2 + ["cpp", "reference"] * 3
    assert {"cpu", "threads", "torch", "chanattn_kernels"} <= record["environments"][0].keys()


def outcome(backend, accuracies, on_reference=False):
    histories = (
        [{"accuracy": 99, "seconds": 1}, {"accuracy": a, "seconds": 3}] for a in accuracies
    )
    results = [{"history": history, "parameters": 1000} for history in histories]
    return Outcome(Row("tiny-cnn", Attention("meca"), on_reference=on_reference), backend, results)


def test_a_row_shows_the_last_epochs_mean_and_spread():
    table = markdown_table(TABLES["fashion-mnist"], [outcome("cpp", [80, 82, 84])])
    cells = [cell.strip() for cell in table.splitlines()[2].split("|")[1:-1]]
    assert cells == ["tiny-cnn", "meca", "cpp", "82.00 ± 2.00", "0.001", "2.00"]


@pytest.mark.parametrize(
    ("backend", "accuracies", "verdict"),
    [
        ("cpp", [80, 81, 82], "-1.00 points, within the spread of 2.00"),
        ("cpp", [78, 79, 80], "-3.00 points, OUTSIDE the spread of 2.00"),
        ("reference", [80, 82, 84], "no kernels ran"),
    ],
)
def test_verdicts(backend, accuracies, verdict):
    outcomes = [outcome(backend, accuracies), outcome("reference", [80, 82, 84], on_reference=True)]
    (line,) = verdicts(TABLES["fashion-mnist"], outcomes)
    assert verdict in line
