import os

import pytest
import torch
from torchvision.datasets import FashionMNIST, cifar

from experiments.cli import main
from experiments.data import fashion, load_data

from . import tiny_data


@pytest.fixture(autouse=True)
def _offline_on_one_thread(monkeypatch, tmp_path):
    def download(dataset):
        if not os.path.isdir(dataset.raw_folder):
            raise RuntimeError("no network")

    monkeypatch.setattr(FashionMNIST, "download", download)
    monkeypatch.setattr(fashion, "DEBIAN_FOLDER", tmp_path / "debian")
    # The tiny files cannot have the real ones' checksums.
    monkeypatch.setattr(cifar, "check_integrity", lambda path, md5: os.path.isfile(path))
    load_data.cache_clear()
    # Results are compared bit for bit with those of child processes.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def data_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    tiny_data.write_fashion_mnist(root)
    tiny_data.write_cifar(root)
    tiny_data.write_voc(root)
    return root


@pytest.fixture
def arguments(data_root, tmp_path):
    """Completes a command line: the CPU, the tiny data, and results in `tmp_path / out`."""

    def complete(line, *more, out="runs"):
        places = ("--data-root", data_root, "--out", tmp_path / out)
        name, *words = line.split()
        return [name, "--device", "cpu", *map(str, (*places, *words, *more))]

    return complete


@pytest.fixture
def command(arguments, capsys):
    """Runs a command line in this process, and gives what it printed."""

    def run(line, *more, out="runs"):
        main(arguments(line, *more, out=out))
        return capsys.readouterr().out

    return run


@pytest.fixture
def checkpoint(tmp_path):
    """Loads the one checkpoint under `tmp_path / out`."""

    def load(out="runs"):
        (path,) = (tmp_path / out).glob("*/checkpoint.pt")
        return torch.load(path, weights_only=True)

    return load
