"""Writes tiny data sets in the real formats."""

import gzip
import pickle

import numpy as np
from PIL import Image


def _pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def write_fashion_mnist(folder, count=32, compressed=True):
    """Two classes, told apart by which half is bright. Returns the images of a split."""
    folder.mkdir(parents=True, exist_ok=True)
    labels = np.arange(count, dtype=np.uint8) % 2
    images = _pixels(count, 28, 28) // 2
    images[labels == 0, :14] += 127
    images[labels == 1, 14:] += 127
    for prefix in ("train", "t10k"):
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            shape = np.array(array.shape, ">u4").tobytes()
            content = bytes([0, 0, 8, array.ndim]) + shape + array.tobytes()
            if compressed:
                (folder / f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
            else:
                (folder / f"{prefix}-{name}-ubyte").write_bytes(content)
    return images


def write_cifar(root):
    """Both CIFARs, with four images a file. Returns those images."""
    images = _pixels(4, 3, 32, 32)
    rows = images.reshape(4, -1)
    batches = ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]
    files = {
        "cifar-10-batches-py/batches.meta": {"label_names": list(map(str, range(10)))},
        "cifar-100-python/meta": {"fine_label_names": list(map(str, range(100)))},
    }
    for name in batches:
        files[f"cifar-10-batches-py/{name}"] = {"data": rows, "labels": [0, 3, 6, 9]}
    for name in ("train", "test"):
        files[f"cifar-100-python/{name}"] = {"data": rows, "fine_labels": [0, 33, 66, 99]}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(pickle.dumps(content))
    return images


_DOG_AND_DIFFICULT_PERSON = """<annotation>
<object><name>dog</name><difficult>0</difficult>
  <bndbox><xmin>1</xmin><ymin>1</ymin><xmax>20</xmax><ymax>10</ymax></bndbox></object>
<object><name>person</name><difficult>1</difficult>
  <part><name>hand</name>
    <bndbox><xmin>41</xmin><ymin>21</ymin><xmax>45</xmax><ymax>25</ymax></bndbox></part>
  <bndbox><xmin>41</xmin><ymin>21.0</ymin><xmax>80</xmax><ymax>40</ymax></bndbox></object>
</annotation>"""


def write_voc(root):
    """Three 80×40 images a year, two of them listed. The second shows no objects."""
    for year, image_set in (("2012", "trainval"), ("2007", "test")):
        folder = root / "VOCdevkit" / f"VOC{year}"
        for part in ("Annotations", "JPEGImages", "ImageSets/Main"):
            (folder / part).mkdir(parents=True)
        (folder / f"ImageSets/Main/{image_set}.txt").write_text("0\n1\n")
        for index in range(3):
            Image.fromarray(_pixels(40, 80, 3, seed=index)).save(folder / f"JPEGImages/{index}.jpg")
            empty = "<annotation><folder>VOC</folder></annotation>"
            annotation = empty if index == 1 else _DOG_AND_DIFFICULT_PERSON
            (folder / f"Annotations/{index}.xml").write_text(annotation)


def write_classes(folder, names=("cats", "dogs"), count=5):
    """A folder for each class, of images of several sizes."""
    for label, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = _pixels(9 + index, 20 - index, 3, seed=label * count + index)
            Image.fromarray(pixels).save(folder / name / f"{index}.png")
    return folder


def write_stripes(folder):
    """8×8 images that depend on no random generator, and on no resampling at that size."""
    for label, name in enumerate(("across", "down")):
        (folder / name).mkdir(parents=True)
        for index in range(11):
            pixels = (np.indices((8, 8, 3))[label] * 29 + np.arange(3) * 7 * index) % 256
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{index}.png")
    return folder
