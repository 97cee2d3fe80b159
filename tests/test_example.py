"""The examples, with made-up images and random weights in place of their downloads."""

import pytest
import timm
import torch

import chanattn_kernels as ck
from examples import accelerate_pretrained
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


@pytest.fixture
def classify(monkeypatch):
    """Runs `accelerate_pretrained` with the given arguments, and times nothing."""
    create_model = timm.create_model

    def untrained(name, pretrained):
        model = create_model(name.removeprefix("hf-hub:timm/"))
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        # With its initial statistics, the signal dies out and all classes tie.
        with torch.no_grad():
            model(torch.randn(4, 3, 64, 64))
        return model

    def one_call_each(steps, device, rounds):
        assert len({step().shape for step in steps.values()}) == 1
        return dict.fromkeys(steps, 0.0)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["accelerate_pretrained", *arguments])
        accelerate_pretrained.main()

    monkeypatch.setattr(timm, "create_model", untrained)
    monkeypatch.setattr(accelerate_pretrained, "time_in_turns", one_call_each)
    return run


def test_accelerated_networks_name_the_same_classes(classify, capsys):
    classify()
    printed = capsys.readouterr().out
    assert printed.count("Count  Class") == len(accelerate_pretrained.MODELS)
    assert "The top five classes are the same" in printed


def test_other_classes_after_accelerating_are_a_failure(classify, monkeypatch):
    monkeypatch.setattr(ck, "accelerate", lambda model: ck.replace_attention(model, "none"))
    with pytest.raises(SystemExit, match=r"classes of .* changed"):
        classify()


def test_a_missing_photograph_is_named(classify, capsys, tmp_path):
    with pytest.raises(SystemExit):
        classify(str(tmp_path / "missing.jpg"))
    assert "cannot read the photograph" in capsys.readouterr().err
