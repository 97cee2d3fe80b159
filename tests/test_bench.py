"""The benchmark checks what it times, and its files turn into tables and plots."""

import gc
import sys
import types
import weakref
from unittest import mock

import pytest
import torch

from bench import cases, counts, plots, report
from bench.contest import warm_compile_cache
from chanattn_kernels import functional
from chanattn_kernels.selfcheck import results, subjects
from chanattn_kernels.selfcheck.contest import Contest, Trial

CPU = torch.device("cpu")
TINY = cases.Case(cases.Shape("tiny", 64, 9, 9, 8), 4, "nhwc", "float32")


def test_the_headline_shapes_are_those_of_their_networks():
    real = {shape for network in cases.NETWORKS for shape in cases.network_shapes(network)}
    assert len(cases.HEADLINE) == 24
    assert {case.shape for case in cases.HEADLINE} <= real


@pytest.mark.parametrize("subject", subjects.SUBJECTS)
def test_each_subject_and_its_plain_form_agree_and_run(subject):
    contest = Contest(Trial(subject, TINY, "train"), CPU)
    contest.check()
    ours, eager = (step() for step in contest.steps().values())
    assert [gradient.shape for gradient in ours] == [gradient.shape for gradient in eager]


def test_a_baseline_that_computes_something_else_is_not_timed(monkeypatch):
    monkeypatch.setattr(functional, "eca", lambda x, weight, **_: x * weight.sum())
    with pytest.raises(AssertionError, match="eager computes something else"):
        Contest(Trial("ECA", TINY, "train"), CPU).run()


def test_a_replay_keeps_the_tensors_of_its_step_alive():
    contest = Contest(Trial("SE", TINY, "train"), CPU)
    step = contest.steps()["ours"]
    recorded = weakref.ref(step)
    with mock.patch.object(torch, "cuda") as cuda:
        replay = contest.replayed(step)
    del step
    gc.collect()
    replay()
    assert recorded() is not None
    cuda.CUDAGraph().replay.assert_called_once()


def test_compiling_ahead_stores_no_tuning(monkeypatch):
    asked = []

    def compile_nothing(function, *, mode, options, **_):
        asked.append((mode, options))
        return function

    monkeypatch.setattr(torch, "compile", compile_nothing)
    warm_compile_cache(Trial("SE", TINY, "train", compiles=True, max_autotune=True), CPU)
    assert asked == [(None, {"autotune_local_cache": False})] * 2


def test_the_version_of_triton_comes_from_its_module(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", types.SimpleNamespace(__version__="3.6.0+other"))
    monkeypatch.setattr(results.machine, "describe", lambda device: {"back end": "triton"})
    results.write(tmp_path / "run.jsonl", torch.device("cuda"), {}, [])
    assert results.read(tmp_path / "run.jsonl").about["triton"] == "3.6.0+other"


def test_from_rows_to_tables_and_plots(tmp_path):
    def row(case, **microseconds):
        return {
            "subject": "SE",
            "mode": "train",
            "case": case,
            "bytes": 1,
            "microseconds": microseconds,
        }

    rows = [
        row("quick", ours=1, eager=9, compiled=8, copy=1),
        row("slow", ours=4, eager=2, compiled=4, copy=1),
    ]
    results.write(tmp_path / "run.jsonl", CPU, {"seed": 0}, rows)
    found = results.read(tmp_path / "run.jsonl")
    assert (found.rows, found.about["torch"]) == (rows, torch.__version__)
    text = report.report(found)
    assert "| SE | 2 | 2.00× | 2.12× | 2.83× | 0.50× |" in text
    assert text.index("slow") < text.index("quick")
    plots.draw(found, tmp_path)
    assert {path.name for path in tmp_path.glob("*.png")} == {
        "speedup-cpu.png",
        "bandwidth-cpu.png",
    }


def test_counts_have_a_row_for_each_pass_and_a_column_for_each_layout():
    rows = {row.pop("what"): row for row in counts.measure([(8, 480, 14, 14)])}
    own = {f"{name}, {pool}" for name in ("pool", "dx") for pool in counts.POOLS}
    assert rows.keys() == own | {"scale", "Σ dy·x"}
    for layout in ("nchw 14×14", "nhwc 14×14"):
        assert all(row[layout] > 1 for row in rows.values())
        assert rows["pool, ghp"][layout] > rows["pool, avg"][layout]
