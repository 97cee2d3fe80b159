"""`python -m chanattn_kernels`."""

import pytest
import torch

import chanattn_kernels as ck
from chanattn_kernels import __main__ as command


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setattr(command, "SHAPES", [(2, 32, 9, 9)])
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
    monkeypatch.setattr(command, "BLOCKS", [ck.ECA])
    monkeypatch.setattr(command, "CHECKED_CHANNELS", 8)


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
