"""The named data sets, read from tiny files in their real formats."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from experiments.data import fashion_mnist, load_data
from experiments.errors import ExperimentError
from experiments.recipes import RECIPES

from . import tiny_data


def load_voc(root, **changes):
    return load_data(replace(RECIPES["zhu-ssdlite"], image_size=160, **changes), root, "detection")


@pytest.mark.parametrize(
    ("recipe", "classes", "count", "label"), [("li", 10, 20, 3), ("zhu-lion", 100, 4, 33)]
)
def test_cifar(recipe, classes, count, label, tmp_path):
    images = tiny_data.write_cifar(tmp_path)
    data = load_data(RECIPES[recipe], tmp_path, "classification")
    assert (len(data.classes), len(data.train), len(data.test)) == (classes, count, 4)
    assert np.array_equal(data.test[1][0], images[1])
    assert data.test[1][1] == data.train[1][1] == label
    assert not np.array_equal(data.train[1][0], images[1])  # It is augmented.


@pytest.mark.parametrize(
    ("place", "compressed"),
    [("", True), ("debian", True), ("FashionMNIST/raw", True), ("FashionMNIST/raw", False)],
)
def test_fashion_mnist(place, compressed, tmp_path):
    images = tiny_data.write_fashion_mnist(tmp_path / place, 6, compressed)
    dataset = fashion_mnist(tmp_path, train=False)
    image, label = dataset[3]
    assert (len(dataset), image.mode, label) == (6, "L", 1)
    assert np.array_equal(image, images[3])


def test_a_cut_fashion_mnist_file_is_named(tmp_path):
    tiny_data.write_fashion_mnist(tmp_path)
    path = tmp_path / "train-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ExperimentError, match=path.name):
        fashion_mnist(tmp_path, train=True)


def test_voc_boxes_follow_the_image(data_root):
    data = load_voc(data_root)
    image, target = data.test[0]
    assert (image.shape, image.dtype) == ((3, 160, 160), torch.uint8)
    assert target["boxes"] == [[0, 0, 40, 40], [80, 80, 160, 160]]
    assert [data.classes[label] for label in target["labels"]] == ["dog", "person"]
    assert target["difficult"] == [0, 1]
    assert data.test[1][1] == {"boxes": [], "labels": [], "difficult": []}
    dogs = {tuple(data.train[0][1]["boxes"][0]) for _ in range(12)}
    assert dogs == {(0, 0, 40, 40), (120, 0, 160, 40)}


def test_voc_all_adds_the_unlisted_images(data_root):
    assert len(load_voc(data_root).train) == 2
    assert load_voc(data_root, data="voc-all").train[2][1]["difficult"] == [0, 1]


def test_a_broken_voc_annotation_is_named(tmp_path):
    tiny_data.write_voc(tmp_path)
    (tmp_path / "VOCdevkit/VOC2007/Annotations/1.xml").write_text("<annotation>")
    with pytest.raises(ExperimentError, match=r"1\.xml"):
        load_voc(tmp_path).test[1]


@pytest.mark.parametrize(
    ("network", "place"),
    [
        ("plain-cnn", "cifar-10-batches-py"),
        ("efficientnet-b0", "cifar-100-python"),
        ("retinanet", "VOCdevkit/VOC2012"),
        ("tiny-cnn", "FashionMNIST/raw"),
    ],
)
def test_a_missing_data_set_says_where_to_put_it(network, place, command, tmp_path):
    with pytest.raises(SystemExit) as stop:
        command(f"train {network} se --data-root", tmp_path)
    assert str(tmp_path / place) in stop.value.code
