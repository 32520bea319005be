"""Reading image files, and resizing images for an image encoder."""

import os
import re
import warnings
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from mogic.errors import MogicError, MogicWarning, wrap_errors
from mogic.files import StrPath

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".avif", ".tif", ".tiff", ".tga", ".ppm")
UNSUPPORTED_IMAGE_SUFFIXES = (".heic", ".heif", ".jxl", ".exr", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".psd", ".svg")
type ImageInput = StrPath | Image.Image | np.ndarray


def list_images(directory: Path) -> list[Path]:
    """List the readable images of `directory` in natural order (frame2 before frame10).

    Images in any other format are skipped, with a `MogicWarning` that names them.
    """
    paths = sorted(
        (path for path in directory.iterdir() if not path.name.startswith(".")),
        key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name.lower()),
    )
    if skipped_names := [path.name for path in paths if path.suffix.lower() in (*UNSUPPORTED_IMAGE_SUFFIXES, ".gif")]:
        warnings.warn(
            f"skipped {len(skipped_names)} image(s) in {directory} whose format is not supported "
            f"({', '.join(skipped_names):.200}); convert them to PNG or JPEG",
            MogicWarning,
            stacklevel=2,
        )
    return [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]


def open_image(image: ImageInput) -> Image.Image:
    """Convert an image to RGB on a white background, with its EXIF orientation applied.

    Args:
        image: a file path, a Pillow image, or a uint8 array (height, width) with 1, 3 or 4 channels.

    Raises:
        MogicError: `image` cannot be decoded, or has an unsupported type or shape.
    """
    if isinstance(image, str | os.PathLike):
        with (
            wrap_errors(f"cannot read {image}", OSError, Image.DecompressionBombError),
            Path(image).open("rb") as file,
        ):
            return read_image(file)
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)):
            raise MogicError(f"an image array must be uint8 (height, width, 3), not {image.dtype} {image.shape}")
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image) or 0 in image.size:
        raise MogicError(f"an image must be a file, a Pillow image or an array with pixels, not {image!r:.40}")
    if image.mode in ("I", "F"):
        raise MogicError(f"the image has 32-bit samples (mode {image.mode}) of unknown range; convert it to 8 bits")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read_image(file: IO[bytes]) -> Image.Image:
    """Decode the binary stream `file`, and convert the result as `open_image` does."""
    try:
        return open_image(Image.open(file))
    except Image.UnidentifiedImageError:
        raise MogicError(f"the file is not an image in a supported format ({', '.join(IMAGE_SUFFIXES)})") from None


def pad_to_square(image: Image.Image, size: int) -> np.ndarray:
    """Scale `image` to fit uint8 (size, size, 3), padded with its median colour. Cropping could remove limbs."""
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    resized = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    square = np.empty((size, size, 3), np.uint8)
    square[:] = np.median(resized[::8, ::8], axis=(0, 1))
    left = (size - width) // 2
    top = (size - height) // 2
    square[top : top + height, left : left + width] = resized
    return square
