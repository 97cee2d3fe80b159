import pytest

from chanattn_kernels.convert import forward


@pytest.fixture(autouse=True)
def _tiny_feature_maps_reach_the_kernels(monkeypatch):
    monkeypatch.setattr(forward, "FEWEST_ELEMENTS_TO_SPLIT", 0)
