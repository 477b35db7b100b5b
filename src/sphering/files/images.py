"""One image file as an array of its exact pixel values, and back. PNG and JPEG are done here."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from sphering.core.precision import Array
from sphering.files import tiff
from sphering.files.channels import Channels
from sphering.files.image_header import (
    MOST_PIXELS,
    ImageError,
    ImageHeader,
    damaged,
    needs_codecs,
    too_large,
    upright,
)

LOSSLESS_SUFFIXES = (".png", ".tif", ".tiff")
SUFFIXES = (*LOSSLESS_SUFFIXES, ".jpg", ".jpeg", ".jpe", ".jfif")

# Pillow's mode for each number of 8-bit channels, and the channels that each mode is read with.
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_COUNTS = {"1": 1, "I;16": 1, "P": 3} | {mode: count for count, mode in _MODES.items()}

# Pillow stretches 2- and 4-bit grey to 8 bits by these factors, but not the transparent grey.
_STRETCH = {"L;2": 85, "L;4": 17}

# The index of the images in a multi-picture JPEG.
_MP_ENTRIES = 0xB002

# What Pillow and imagecodecs raise on bytes that are not what they expect.
_DAMAGE = (
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    struct.error,
)


def read_header(path: Path) -> ImageHeader:
    """Describe a file without decoding it, or refuse one whose values could not all be kept."""
    if tiff.is_tiff(path):
        return tiff.read_header(path)
    # Pillow warns of sizes that are refused below, and of metadata that is not used.
    with warnings.catch_warnings(action="ignore"), _opened(path) as image:
        pixels = image.width * image.height
        if pixels > MOST_PIXELS:
            raise too_large(path)
        if _has_frames(image):
            raise ImageError(f"{path} has several frames. Save each as a file of its own.")
        if image.mode not in _COUNTS:
            raise ImageError(f"{path} has {image.mode} colours. Convert it to RGB.")
        stored = _stored_mode(image)
        count = 2 if stored == "LA;16B" else _COUNTS[image.mode]
        count += count % 2 and "transparency" in image.info
        image.verify()  # Decoding a PNG does not test its checksums.
    dtype = "uint16" if ";16" in stored else "uint8"
    return ImageHeader(path, pixels, Channels.colours(count), dtype)


def read(header: ImageHeader) -> Array:
    """Return the pixels, turned upright by their EXIF tag, of shape (height, width, channels)."""
    values = tiff.read(header) if tiff.is_tiff(header.path) else _read_png_or_jpeg(header)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ImageError(f"{header.path} has pixels that are NaN or infinite. Fill them in.")
    return values


def write(path: Path, values: Array, channels: Channels) -> None:
    """Save (height, width, channels) pixels without loss, as the suffix says: PNG or TIFF."""
    if path.suffix.lower() != ".png":
        tiff.write(path, values, channels)
    elif values.dtype == np.uint8 or channels.size == 1:
        image = Image.fromarray(values[..., 0] if channels.size == 1 else values)
        # A photograph's PNG shrinks little more at higher levels, and takes three times as long.
        image.save(path, compress_level=1)
    else:
        path.write_bytes(_codecs(path.name).png_encode(np.ascontiguousarray(values), level=1))


def fits_png(dtype: str, channels: Channels) -> bool:
    """Tell whether PNG can hold such an image. TIFF can hold any."""
    return dtype in ("uint8", "uint16") and channels == Channels.colours(channels.size)


def _read_png_or_jpeg(header: ImageHeader) -> Array:
    count = header.channels.size
    with _opened(header.path) as image:
        if header.dtype == "uint16" and count > 1:
            # Pillow would keep only the upper 8 bits.
            values = _codecs(header.path).png_decode(header.path.read_bytes())
        elif header.dtype == "uint16" or image.mode == _MODES[count]:
            values = np.asarray(image)
        else:
            if count == 2:
                image.info["transparency"] *= _STRETCH.get(_stored_mode(image), 1)
            values = np.asarray(image.convert(_MODES[count]))
        return upright(np.atleast_3d(values), image.getexif().get(ExifTags.Base.Orientation, 1))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        try:
            with Image.open(file, formats=("PNG", "JPEG")) as image:
                yield image
        except ImageError:
            raise
        except Image.DecompressionBombError:
            raise too_large(path) from None
        except UnidentifiedImageError:
            raise damaged(path) from None
        except _DAMAGE as error:
            raise damaged(path, error) from None


def _stored_mode(image: Any) -> str:
    """Return Pillow's name for a PNG's stored pixels, such as "RGB;16B". It gives their depth."""
    return image.tile[0].args if image.format == "PNG" else image.mode


def _has_frames(image: Any) -> bool:
    """Tell an animation or a stereo pair from a photograph with a preview or a depth map."""
    if image.format != "MPO":
        return getattr(image, "is_animated", False)
    kinds = (entry["Attribute"]["MPType"] for entry in image.mpinfo[_MP_ENTRIES][1:])
    return any(kind.startswith("Multi-Frame") for kind in kinds)


def _codecs(name: Path | str) -> ModuleType:
    try:
        import imagecodecs
    except ImportError:
        raise needs_codecs(f"{name}, a 16-bit PNG with colour or alpha,") from None
    return imagecodecs
