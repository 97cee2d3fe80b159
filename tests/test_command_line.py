"""`python -m chanattn_kernels`, and the accuracy rule behind it."""

import pytest
import torch

import chanattn_kernels as ck
from chanattn_kernels import __main__ as command
from chanattn_kernels.selfcheck.accuracy import find_errors
from tests.support.cases import CASES


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setattr(command, "SHAPES", [(2, 32, 9, 9)])
    monkeypatch.setattr("sys.argv", ["chanattn_kernels", "--device", "cpu"])
    return lambda: (command.main(), capsys.readouterr().out)


def test_it_names_the_back_end_and_checks_each_block(run):
    status, output = run()
    assert status == 0
    assert "back end: cpp" in output
    assert output.count("right") == 10


def test_a_wrong_result_fails(run, monkeypatch):
    eca = ck.functional.eca
    monkeypatch.setattr(
        ck.functional,
        "eca",
        lambda x, *a, **k: eca(x, *a, **k) * (1 + 1e-5 * (ck.backend_for(x) == "cpp")),
    )
    status, output = run()
    assert (status, output.count("WRONG")) == (1, 2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_the_rule_catches_a_small_error_in_a_gradient(dtype):
    case, error = CASES["se"], (4 if dtype == torch.bfloat16 else 40) * torch.finfo(dtype).eps

    def slightly_wrong(x, *weights):
        x.register_hook(lambda grad: grad * (1 + error))
        return case(x, *weights)

    (message,) = find_errors(slightly_wrong, case, case.inputs(dtype=dtype))
    assert message.startswith("gradient 0: error")
