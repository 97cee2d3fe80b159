import pytest

from .support import fuse_any_size


@pytest.fixture(autouse=True)
def _tiny_feature_maps_reach_the_kernels(monkeypatch):
    fuse_any_size(monkeypatch)
