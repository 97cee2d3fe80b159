"""Image files as people save them."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..errors import ExperimentError


def read_square(path: Path, size: int) -> Tensor:
    """The central square of the picture that a viewer would show, as uint8 (3, size, size)."""
    try:
        with Image.open(path) as image:
            image.draft(None, (2 * size, 2 * size))  # A JPEG decodes far faster when reduced.
            upright = ImageOps.exif_transpose(image)
            square = ImageOps.fit(_as_rgb(upright), (size, size))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ExperimentError(f"cannot read the image {path}: {error}") from error
    return torch.from_numpy(np.array(square)).permute(2, 0, 1)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow's own conversion would clip these at 255.
        white = 1 if image.mode == "F" else 65535
        values = np.asarray(image)
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values leave the range 0 to {white}; save it with 8 or 16 bits")
        image = Image.fromarray((values * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        # The colours under transparent pixels are arbitrary.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
