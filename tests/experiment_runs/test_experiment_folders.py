"""A user's own images, as people save them."""

import sys
from unicodedata import normalize

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from experiments.data.images import read_square
from experiments.errors import ExperimentError

from .loading import load
from .tiny_data import write_classes

GREYS = np.repeat(np.arange(0, 256, 17, dtype=np.uint8)[:, None], 16, axis=1)  # Dark at the top.
PICTURE = Image.fromarray(GREYS)


def assert_shows_the_picture(path, tolerance=0):
    expected = torch.from_numpy(GREYS).expand(3, -1, -1)
    torch.testing.assert_close(read_square(path, 16).int(), expected.int(), rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("image", "suffix"),
    [
        *((PICTURE.convert(mode), "png") for mode in ("L", "LA", "RGB", "RGBA", "P")),
        *((Image.fromarray(GREYS.astype(np.uint16) * 257), end) for end in ("png", "tif", "pgm")),
        (Image.fromarray(GREYS.astype(np.float32) / 255), "tif"),
        (PICTURE.convert("CMYK"), "tif"),
        (PICTURE, "gif"),
        (PICTURE, "bmp"),
    ],
    ids=lambda value: getattr(value, "mode", value),
)
def test_every_mode_gives_the_same_pixels(image, suffix, tmp_path):
    image.save(tmp_path / f"image.{suffix}")
    assert_shows_the_picture(tmp_path / f"image.{suffix}")


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    PICTURE.rotate(90).save(tmp_path / "phone.jpg", exif=exif, quality=100)
    assert_shows_the_picture(tmp_path / "phone.jpg", tolerance=2)


def test_a_wide_image_is_cropped_to_its_centre(tmp_path):
    Image.fromarray(np.pad(GREYS, ((0, 0), (8, 8)))).save(tmp_path / "wide.png")
    assert_shows_the_picture(tmp_path / "wide.png")


@pytest.mark.parametrize(("mode", "options"), [("RGBA", {}), ("P", {"transparency": 0})])
def test_transparent_pixels_are_white(mode, options, tmp_path):
    Image.new(mode, (4, 4)).save(tmp_path / "clear.png", **options)
    assert read_square(tmp_path / "clear.png", 4).eq(255).all()


def test_values_of_unknown_scale_are_refused(tmp_path):
    Image.fromarray(GREYS.astype(np.float32)).save(tmp_path / "raw.tif")
    with pytest.raises(ExperimentError, match=r"raw\.tif.*range 0 to 1"):
        read_square(tmp_path / "raw.tif", 4)


def test_clutter_is_left_out(tmp_path, capsys):
    write_classes(tmp_path, ("cats", "crème brûlée", ".ipynb_checkpoints", "__MACOSX", "cats/.old"))
    for name in (".DS_Store", "cats/._0.png", "cats/Thumbs.db", "cats/notes.txt"):
        (tmp_path / name).write_text("not an image")
    (tmp_path / "cats/holiday").mkdir()
    PICTURE.save(tmp_path / "cats/holiday/IMG 1.JPG")
    data = load(tmp_path)
    assert data.classes == ["cats", "crème brûlée"]
    assert (data.train.labels, data.test.labels) == ([0] * 4 + [1] * 4, [0, 0, 1])
    assert "skipped 1 file(s)" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mpg", "clip.MPEG", "features.h5", "plan.eps"])
def test_a_stray_file_changes_nothing(name, tmp_path, capsys):
    clean = load(write_classes(tmp_path))
    (tmp_path / "cats" / name).write_bytes(b"\x00\x00\x01\xb3" + bytes(range(1, 99)))
    assert load(tmp_path).checksum == clean.checksum
    assert name in capsys.readouterr().out


@pytest.mark.parametrize(("first", "second"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_a_class_name_may_come_in_two_unicode_forms(first, second, tmp_path):
    for split, form in (("train", first), ("val", second)):
        write_classes(tmp_path / split, [normalize(form, "café"), "tea"], 1)
    data = load(tmp_path)
    assert (data.classes, data.test.labels) == ([normalize("NFC", "café"), "tea"], [0, 1])


@pytest.mark.skipif(sys.platform == "darwin", reason="the two forms name one folder")
def test_two_forms_side_by_side_are_one_class(tmp_path):
    data = load(
        write_classes(tmp_path, [normalize("NFC", "café"), normalize("NFD", "café"), "tea"])
    )
    assert data.train.labels == [0] * 8 + [1] * 4


@pytest.mark.parametrize("length", [0, 100])
def test_a_broken_file_is_named(length, tmp_path):
    path = write_classes(tmp_path) / "dogs/3.png"
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ExperimentError, match=r"dogs.3\.png"):
        load(tmp_path)


def test_a_run_follows_a_moved_folder_but_not_a_changed_one(command, tmp_path):
    line = "train plain-cnn gsaca --epochs 1 --batch-size 4 --data"
    folder = write_classes(tmp_path / "here/pets")
    assert "2 classes, 8 images to train on and 2 to test on" in command(line, folder)
    assert "already finished" in command(line, write_classes(tmp_path / "there/pets"))
    with pytest.raises(SystemExit, match="data_checksum was"):
        command(line, write_classes(tmp_path / "other/pets", count=6))
