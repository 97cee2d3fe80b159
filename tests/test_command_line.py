"""`python -m chanattn_kernels`."""

import copy
import time

import pytest
import torch
from torch import nn
from torchvision.ops import Conv2dNormActivation, SqueezeExcitation

import chanattn_kernels as ck
from chanattn_kernels import __main__ as command
from chanattn_kernels.selfcheck import deadline, overview, results


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setattr(overview, "SHAPES", [(2, 32, 9, 9)])
    monkeypatch.setattr("sys.argv", ["chanattn_kernels", "--device", "cpu"])
    return lambda: (command.main(), capsys.readouterr().out)


def test_it_names_the_back_end_and_checks_each_block(run):
    status, output = run()
    assert status == 0
    assert "back end: cpp" in output
    assert output.count("right") == 20 + 10


def plant(monkeypatch, is_wrong):
    """ECA alone is run, and its kernels give the last column a wrong gradient on some inputs."""
    eca = ck.functional.eca

    def faulty(x, *arguments, **options):
        if ck.backend_for(x) == "cpp" and is_wrong(x):
            x = x.view_as(x)
            x.register_hook(lambda grad: torch.cat((grad[..., :-1], grad[..., -1:] + 2e-4), -1))
        return eca(x, *arguments, **options)

    monkeypatch.setattr(ck.functional, "eca", faulty)
    monkeypatch.setattr(overview, "BLOCKS", [ck.ECA])
    monkeypatch.setattr(overview, "CHECKED_CHANNELS", 8)


def wrong_rows(run):
    status, output = run()
    assert status == 1
    return [" ".join(line.split()[1:3]) for line in output.splitlines() if "WRONG" in line]


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("remainder", [0, 1, 2])
def test_a_fault_for_one_remainder_and_layout_is_reported(run, monkeypatch, dim, remainder):
    plant(monkeypatch, lambda x: x.shape[dim] % 3 == remainder and not x.is_contiguous())
    assert wrong_rows(run)[:2] == ["fp32 NHWC", "fp16 NHWC"]


def test_a_fault_in_16_bits_only_is_reported(run, monkeypatch):
    plant(monkeypatch, lambda x: x.element_size() == 2)
    assert wrong_rows(run) == ["fp16 NCHW", "fp16 NHWC"]


def test_a_fault_on_a_timed_shape_is_reported(run, monkeypatch):
    plant(monkeypatch, lambda x: x.shape[2] == 9)
    assert wrong_rows(run) == ["2x32x9x9 NCHW", "2x32x9x9 NHWC"]


@pytest.fixture
def call(capsys):
    def run_command(line, *more):
        return command.main([*line.split(), *more]), capsys.readouterr().out

    return run_command


def test_gradcheck_prints_each_op_with_its_error_and_tolerance(call):
    status, output = call("gradcheck --device cpu")
    rows = [line.rsplit(maxsplit=3) for line in output.splitlines() if line.endswith("right")]
    assert (status, len(rows)) == (0, len(command.SUBJECTS))
    assert all(0 < float(error) < float(tolerance) == 1e-5 for _, error, tolerance, _ in rows)


def test_gradcheck_notices_one_wrong_column_in_one_layout(call, monkeypatch):
    plant(
        monkeypatch, lambda x: x.requires_grad and torch.is_grad_enabled() and not x.is_contiguous()
    )
    status, output = call("gradcheck --device cpu --op eca se")
    assert (status, [line.split()[-1] for line in output.splitlines()[-2:]]) == (
        1,
        ["WRONG", "right"],
    )


def test_bench_times_an_op_and_writes_a_file(call, tmp_path):
    line = "bench --device cpu --op clocal norm-silu-se --shape 2x32x9x9 --dtype bf16 --layout nhwc"
    status, output = call(line, "--out", str(tmp_path / "mine.jsonl"))
    about, rows = results.read(tmp_path / "mine.jsonl")
    assert (status, about["back end"], about["torch"]) == (0, "cpp", torch.__version__)
    assert [row["subject"] for row in rows] == ["C-Local", "norm, SiLU, SE"]
    assert {row["case"] for row in rows} == {"2×32×9×9 nhwc bfloat16"}
    assert "speed-up over eager" in output


def test_bench_times_a_model_by_name(call):
    status, output = call("bench --device cpu --model timm/lcnet_035 --shape 2x3x32x32")
    assert status == 0
    assert "speed-up over stock" in output
    assert "kept for the backward, MiB" in output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench --op cbam", "no op is called cbam; there are gsaca"),
        ("bench --shape 2x32x9", "four positive sizes"),
        ("bench --shape 2x0x9x9", "four positive sizes"),
        ("bench --seconds 0", "must be more than 0"),
        ("bench --device nowhere", "cannot use the device"),
        ("bench --model nonesuch", "neither timm nor torchvision has a model called nonesuch"),
        ("bench --op norm-silu --shape 1x8x1x1", "more than 1 value per channel"),
    ],
)
def test_bad_arguments_are_named(call, capsys, line, message):
    with pytest.raises(SystemExit) as exit:
        call(line)
    assert message in f"{exit.value} {capsys.readouterr().err}"


def counting_forever():
    yield 1
    time.sleep(3600)


def test_a_time_limit_stops_a_run_and_keeps_its_rows(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(deadline, "monotonic", lambda: clock[0])
    rows = deadline.within(600, counting_forever)
    assert next(rows) == 1
    clock[0] = 600
    assert list(rows) == []


def test_benchmark_leaves_the_model_as_it_was():
    model = nn.Sequential(
        Conv2dNormActivation(3, 8, activation_layer=nn.SiLU), SqueezeExcitation(8, 2)
    )
    state = copy.deepcopy(model.eval().state_dict())
    found = ck.benchmark(model, torch.randn(2, 3, 16, 16), rounds=1)
    assert found.kept_bytes["accelerated"] < found.kept_bytes["stock"]
    assert found.seconds.keys() == found.peak_bytes.keys() == {"stock", "accelerated"}
    assert (type(model), model.training, model[0][0].weight.grad) == (nn.Sequential, False, None)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
