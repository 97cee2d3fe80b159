"""`python -m chanattn_kernels`."""

import pytest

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
