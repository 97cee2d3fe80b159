"""16-bit files whose values use fewer bits."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from experiments.errors import ExperimentError

from .loading import load

BRIGHT = np.arange(64, 256, dtype=np.uint16).reshape(8, 8, 3)
PICTURES = {"bright": BRIGHT, "dim": BRIGHT // 5}


def write_png(path, values):
    """Pillow cannot write 16-bit colour."""
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[values.shape[2]]
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", 8, 8, 16, colour_type, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    path.with_suffix(".png").write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + b"".join(
            struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
            for chunk in chunks
        )
    )


def png_with_alpha(path, values):
    write_png(path, np.dstack([values, np.full((8, 8), 65535)]))


def tiff(**options):
    return lambda path, values: tifffile.imwrite(
        path.with_suffix(".tif"), values.squeeze(), **options
    )


def write_set(folder, bits, write=write_png, channels=3):
    for name, picture in PICTURES.items():
        (folder / name).mkdir()
        for index in range(5):
            values = picture[..., :channels] * ((2**bits - 1) / 255)
            write(folder / name / str(index), values.round().astype(np.uint16))
    return folder


def assert_shows_the_pictures(data, channels=3):
    for image, picture in zip(data.test.images, PICTURES.values(), strict=True):
        expected = np.broadcast_to(picture[..., :channels], (8, 8, 3))
        assert np.array_equal(image.permute(1, 2, 0), expected)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3], ids=["grey", "rgb"])
@pytest.mark.parametrize(
    "write",
    [write_png, png_with_alpha, tiff(), tiff(byteorder=">"), tiff(compression="zlib", predictor=2)],
    ids=["png", "alpha", "tiff", "big-endian", "compressed"],
)
def test_one_scale_for_the_whole_set(bits, channels, write, tmp_path):
    assert_shows_the_pictures(load(write_set(tmp_path, bits, write, channels)), channels)


def test_8_bit_files_keep_their_own_scale(tmp_path):
    (write_set(tmp_path, 12) / "dim/0.png").unlink()
    Image.fromarray(PICTURES["dim"].astype(np.uint8)).save(tmp_path / "dim/0.png")
    assert_shows_the_pictures(load(tmp_path))


def test_one_bright_file_does_not_turn_the_others_black(tmp_path):
    write_png(write_set(tmp_path, 12) / "bright/1", BRIGHT * 257)
    with pytest.raises(ExperimentError, match=r"1\.png reaches 65535.*--bit-depth"):
        load(tmp_path)
    data = load(tmp_path, bit_depth=12)
    assert_shows_the_pictures(data)
    assert data.train.images[0].eq(255).all()


def test_colour_planes_are_refused(tmp_path):
    planes = BRIGHT.transpose(2, 0, 1)
    tiff(photometric="rgb", planarconfig="separate")(write_set(tmp_path, 12) / "dim/5", planes)
    with pytest.raises(ExperimentError, match=r"5\.tif.*colour planes"):
        load(tmp_path)
