"""Each way of installing works from outside the checkout. Run by `make test-install`: it builds."""

import os
import subprocess

import pytest

from tests.support.processes import ROOT, run_python

CHECK = """
import pathlib, sys, torch, chanattn_kernels as ck
assert pathlib.Path(ck.__file__).is_relative_to(sys.argv[1]), ck.__file__
assert pathlib.Path(ck.__file__).with_name("py.typed").exists()
assert not pathlib.Path(sys.argv[1], "ptxsim").exists()
x, block = torch.randn(2, 8, 5, 7), ck.GSACA(8).eval()
expected = ck.reference.gsaca(x, block.theta, block.omega, block.w)
torch.testing.assert_close(block(x), expected)
sys.path.append(sys.argv[2])  # Last, so that only the simulator comes from the checkout.
import ptxsim
with ptxsim.simulate(), ck.use_backend("triton"):
    torch.testing.assert_close(ck.functional.channel_scale(x, torch.ones(2, 8)), x)
print(ck.backend_for(x))
"""


@pytest.fixture
def clone(tmp_path):
    subprocess.run(["git", "clone", "-q", ROOT, tmp_path / "clone"], check=True)
    return tmp_path / "clone"


def backend_after_installing(source, folder, **environment):
    site = folder / "site"
    run_python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-cache-dir",
        "--target",
        site,
        source,
        cwd=folder,
        PYTHONPATH="",
        **environment,
    )
    return run_python("-c", CHECK, site, ROOT, cwd=folder, PYTHONPATH=str(site)).stdout.strip()


def test_a_wheel_from_the_source_distribution(clone, tmp_path):
    run_python("-m", "build", "--outdir", tmp_path, clone, cwd=tmp_path, PYTHONPATH="")
    (wheel,) = tmp_path.glob("*.whl")
    assert backend_after_installing(wheel, tmp_path) == "cpp"


def test_from_git(clone, tmp_path):
    assert backend_after_installing(f"git+file://{clone}", tmp_path) == "cpp"


def test_with_no_compiler(clone, tmp_path):
    assert backend_after_installing(clone, tmp_path, CXX=os.devnull) == "reference"
