"""One PNG, JPEG or TIFF file as an array of its exact pixel values, and back."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from sphering.core.precision import Array

LOSSLESS_SUFFIXES = (".png", ".tif", ".tiff")
SUFFIXES = (*LOSSLESS_SUFFIXES, ".jpg", ".jpeg", ".jpe", ".jfif")

# 8,192 × 8,192. It is under the size from which Pillow warns of a decompression bomb.
MOST_PIXELS = 2**26

# What each number of channels means, and Pillow's mode for it.
COLOURS = {1: "grey", 2: "grey with alpha", 3: "RGB", 4: "RGBA"}
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_CHANNELS = {"1": 1, "P": 3, "PA": 4, "YCbCr": 3} | {mode: c for c, mode in _MODES.items()}
_WIDE_GREYS = {"I;16": "uint16", "I;16B": "uint16", "I": "int32", "F": "float32"}
TYPES = ("uint8", *dict.fromkeys(_WIDE_GREYS.values()))

_FORMATS = ("PNG", "JPEG", "TIFF")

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


class ImageError(ValueError):
    """An image cannot be used. The message names its file."""


class ImageHeader(NamedTuple):
    """What a file's header says of it."""

    path: Path
    pixels: int
    channels: int
    dtype: str


def read_header(path: Path) -> ImageHeader:
    """Describe a file without decoding it, or refuse one whose values could not be kept."""
    # Pillow warns of sizes that are refused below, and of metadata that is not used.
    with warnings.catch_warnings(action="ignore"), _opened(path) as image:
        pixels, mode = image.width * image.height, image.mode
        if pixels > MOST_PIXELS:
            raise too_large(path)
        # A phone's JPEG may carry a preview or a depth map as further frames.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ImageError(f"{path} has several frames. Save each as a file of its own.")
        if mode in _WIDE_GREYS:
            channels, dtype = 1, _WIDE_GREYS[mode]
        elif mode in _CHANNELS:
            channels, dtype = _CHANNELS[mode], "uint16" if _is_deep(image) else "uint8"
            channels = 2 if image.tile[0].args == "LA;16B" else channels
            channels += channels % 2 and "transparency" in image.info
        else:
            raise ImageError(f"{path} has {mode} colours. Convert it to RGB.")
        image.verify()  # Decoding a PNG does not test its checksums.
    return ImageHeader(path, pixels, channels, dtype)


def read(header: ImageHeader) -> Array:
    """Return the pixels, turned upright by their EXIF tag, of shape (height, width, channels)."""
    with _opened(header.path) as image:
        if header.dtype != "uint8" and header.channels > 1:
            return _read_deep(header, image)
        ImageOps.exif_transpose(image, in_place=True)
        plain = header.dtype != "uint8" or image.mode == _MODES[header.channels]
        values = np.asarray(image if plain else image.convert(_MODES[header.channels]))
    if header.dtype == "float32" and not np.isfinite(values).all():
        raise ImageError(f"{header.path} has pixels that are NaN or infinite. Fill them in.")
    return np.atleast_3d(values.astype(header.dtype, copy=False))


def write(path: Path, values: Array) -> None:
    """Save (height, width, channels) pixels without loss, as the suffix says: PNG or TIFF."""
    is_png = path.suffix.lower() == ".png"
    if values.dtype == np.uint8 or values.shape[2] == 1:
        image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
        # A photograph's PNG shrinks little more at higher levels, and takes three times as long.
        image.save(path, compress_level=1)
        return
    import imagecodecs

    values = np.ascontiguousarray(values)
    if is_png:
        path.write_bytes(imagecodecs.png_encode(values, level=1))
    else:
        alpha = {"extrasample": "unassalpha"} if values.shape[2] == 4 else {}
        path.write_bytes(imagecodecs.tiff_encode(values, photometric="rgb", **alpha))  # type: ignore[arg-type]


def with_channels(values: Array, channels: int) -> Array:
    """Repeat grey as colour and add an opaque alpha, or undo that, to get this many channels."""
    given = values.shape[2]
    if given == channels:
        return values
    colours = values[..., [0, 1, 2] if given > 2 else [0, 0, 0]][..., : 3 if channels > 2 else 1]
    if channels % 2:
        return colours
    opaque = np.full_like(values[..., :1], np.iinfo(values.dtype).max)
    return np.concatenate([colours, opaque if given % 2 else values[..., -1:]], axis=2)


def viewable(values: Array) -> Array:
    """Return signed (height, width, channels) values as 8-bit ones to look at, without alpha.

    Zero is middle grey. Black and white are three times the root mean square away from it.
    """
    shown = values[..., : 3 if values.shape[2] > 2 else 1]
    largest = np.abs(shown).max() or 1
    shown = shown / largest
    reach = 3 * np.sqrt(np.mean(shown * shown)) or 1
    return np.clip(128 + shown * (128 / reach), 0, 255).astype(np.uint8)


def too_large(path: Path) -> ImageError:
    """Describe an image past the limit."""
    return ImageError(f"{path} has over {MOST_PIXELS:,} pixels. Shrink it, or cut it up.")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        try:
            with Image.open(file, formats=_FORMATS) as image:
                yield image
        except ImageError:
            raise
        except Image.DecompressionBombError:
            raise too_large(path) from None
        except _DAMAGE as error:
            detail = "" if isinstance(error, UnidentifiedImageError) else f" ({error})"
            raise ImageError(
                f"{path} is damaged, or is not a PNG, JPEG or TIFF image that Pillow reads"
                f"{detail}. Save it again, or move it out of the folder."
            ) from None


def _is_deep(image: Any) -> bool:
    """Tell whether colours have 16 bits, of which Pillow would quietly keep the upper 8."""
    if image.format == "TIFF":
        return max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8
    return image.format == "PNG" and ";16" in image.tile[0].args


def _read_deep(header: ImageHeader, image: Any) -> Array:
    import imagecodecs

    is_png = image.format == "PNG"
    data = header.path.read_bytes()
    values = imagecodecs.png_decode(data) if is_png else imagecodecs.tiff_decode(data)
    if values.dtype != header.dtype:
        raise ValueError("its depth is not what its header says")
    by_plane = not is_png and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
    orientation, planes = image.getexif().get(ExifTags.Base.Orientation, 1), []
    for channel in (values if by_plane else np.moveaxis(values, 2, 0))[: header.channels]:
        plane = Image.fromarray(np.ascontiguousarray(channel))
        plane.getexif()[ExifTags.Base.Orientation] = orientation
        planes.append(np.asarray(ImageOps.exif_transpose(plane)))
    return np.stack(planes, axis=2)
