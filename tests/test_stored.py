"""What users stored with an earlier release still opens, and computes the same."""

import io
import lzma
import warnings
from pathlib import Path

import pytest
import torch

import chanattn_kernels as ck
from tests.convert.support import fuse_any_size, uses_kernels
from tests.stored.write import MODULES

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("stored/*/states.pt.xz"))
over_releases = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def load(folder, name, weights_only=False):
    content = lzma.decompress((folder / f"{name}.pt.xz").read_bytes())
    return torch.load(io.BytesIO(content), weights_only=weights_only)


def assert_works(name, model, stored):
    """It gives the stored output, prints, and trains every parameter."""
    torch.testing.assert_close(model(stored["x"]), stored["y"], msg=lambda text: f"{name}: {text}")
    assert type(model).__name__ in repr(model)
    y = model.train()(stored["x"].requires_grad_())
    y.sum().backward()
    assert all(weight.grad is not None for weight in model.parameters()), name
    return y


def built(name):
    cls, args, options = MODULES[name]
    return getattr(ck, cls)(*args, **options)


def test_every_public_module_is_stored():
    stored = {MODULES[name][0] for folder in FOLDERS for name in load(folder, "states")}
    assert stored == set(ck.modules.__all__)


@over_releases
def test_state_dicts(folder):
    for name, stored in load(folder, "states", weights_only=True).items():
        module = built(name).eval()
        module.load_state_dict(stored["state_dict"])
        assert_works(name, module, stored)


@over_releases
def test_pickled_modules(folder):
    states = load(folder, "states")
    for name, stored in load(folder, "modules").items():
        module = stored["model"]
        if name in states:
            torch.testing.assert_close(module.state_dict(), states[name]["state_dict"])
            assert repr(module) == repr(built(name))
        assert_works(name, module, stored)


@over_releases
def test_pickled_accelerated_models(folder, monkeypatch):
    fuse_any_size(monkeypatch)
    generator = torch.get_rng_state()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        models = load(folder, "accelerated")
    assert torch.equal(torch.get_rng_state(), generator)
    for name, stored in models.items():
        assert uses_kernels(assert_works(name, stored["model"], stored)), name
        assert ck.restore(stored["model"]) == 1
        torch.testing.assert_close(stored["model"](stored["x"]), stored["y"])
