"""Image files as people save them."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageFile, ImageOps
from torch import Tensor

from ..errors import ExperimentError

# Pillow also recognises these videos, documents and data files.
_NOT_PICTURES = {"BUFR", "EPS", "FLI", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _suffixes()


def read_square(path: Path, size: int, bits: int = 16) -> Tensor:
    """The central square of the upright picture, as uint8 (3, size, size).

    In a 16-bit file, white is 2**bits - 1.
    """
    with _opened(path) as image:
        if bits < 16 and _has_16_bits(image):
            upright = _from_low_bits(_values_of_16_bits(image, path), bits)
        else:
            image.draft(None, (2 * size, 2 * size))  # A JPEG decodes far faster when reduced.
            upright = ImageOps.exif_transpose(image)
        square = ImageOps.fit(_as_rgb(upright), (size, size))
    return torch.from_numpy(np.array(square)).permute(2, 0, 1)


def brightest_16_bit_value(path: Path) -> int | None:
    """None for a file of another depth, which is not decoded."""
    with _opened(path) as image:
        return int(_values_of_16_bits(image, path)[..., :3].max()) if _has_16_bits(image) else None


@functools.cache
def _suffixes() -> set[str]:
    kinds = Image.registered_extensions()
    return {suffix for suffix, kind in kinds.items() if kind in Image.OPEN.keys() - _NOT_PICTURES}


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path) as image:
            tags = getattr(image, "tag_v2", {})
            if (
                tags.get(ExifTags.Base.PlanarConfiguration) == 2
                and tags.get(ExifTags.Base.BitsPerSample, ())[:2] == (16, 16)
                and len(image.getbands()) > 1
            ):
                raise ValueError("Pillow misreads 16-bit colour planes; save it interleaved")
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ExperimentError(f"cannot read the image {path}: {error}") from error


def _has_16_bits(image: ImageFile.ImageFile) -> bool:
    if image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and image.tile:
        return ";16" in _raw_mode(image)
    return image.mode.startswith("I")


def _raw_mode(image: ImageFile.ImageFile) -> str:
    arguments = image.tile[0].args
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _values_of_16_bits(image: ImageFile.ImageFile, path: Path) -> np.ndarray:
    """The upright picture, of shape (H, W, 1, 3 or 4)."""
    if image.mode.startswith("I"):
        return _within(ImageOps.exif_transpose(image), 65535)[..., None]
    # Pillow keeps the high bytes of colour. Told the wrong byte order, it keeps the low ones.
    raw_mode = _raw_mode(image)
    if raw_mode == "LA;16B":
        low = _decoded_as(path, "RGBA")[..., [1, 1, 1, 3]]
    else:
        low = _decoded_as(path, raw_mode[:-1] + _OTHER_BYTE_ORDER[raw_mode[-1]])
    return np.asarray(ImageOps.exif_transpose(image)).astype(np.uint16) << 8 | low


def _decoded_as(path: Path, raw_mode: str) -> np.ndarray:
    with Image.open(path) as image:
        image.tile = [
            tile._replace(
                args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode
            )
            for tile in image.tile
        ]
        return np.asarray(ImageOps.exif_transpose(image))


def _from_low_bits(values: np.ndarray, bits: int) -> Image.Image:
    scaled = np.minimum(values >> (bits - 8), 255).astype(np.uint8)
    if values.shape[2] == 4 and values[..., 3].max() >= 2**bits:
        scaled[..., 3] = values[..., 3] >> 8  # Alpha often fills all 16 bits when colour does not.
    return Image.fromarray(scaled[..., 0] if values.shape[2] == 1 else scaled)


def _within(image: Image.Image, white: int) -> np.ndarray:
    values = np.asarray(image)
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values leave the range 0 to {white}; save it with 8 or 16 bits")
    return values


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow's own conversion would clip these at 255.
        white = 1 if image.mode == "F" else 65535
        image = Image.fromarray((_within(image, white) * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        # The colours under transparent pixels are arbitrary.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
