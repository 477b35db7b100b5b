"""What the readers of all image formats share: the header, the size limit and the errors."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from sphering.core.precision import Array
from sphering.files.channels import Channels

# 8,192 × 8,192. It is under the size from which Pillow warns of a decompression bomb.
MOST_PIXELS = 2**26

# For each value of the Orientation tag of EXIF and TIFF: whether to mirror the stored pixels left
# to right, and then how many quarter turns anticlockwise make them upright.
_ORIENTATIONS = {
    2: (True, 0),
    3: (False, 2),
    4: (True, 2),
    5: (True, 1),
    6: (False, 3),
    7: (True, 3),
    8: (False, 1),
}


class ImageError(ValueError):
    """An image cannot be used. The message names its file."""


class ImageHeader(NamedTuple):
    """What is known of an image before it is decoded."""

    path: Path
    pixels: int
    channels: Channels
    dtype: str


def upright(values: Array, orientation: int) -> Array:
    """Turn (height, width, channels) pixels as their Orientation tag says."""
    mirrored, turns = _ORIENTATIONS.get(orientation, (False, 0))
    return np.rot90(values[:, ::-1] if mirrored else values, turns)


def too_large(path: Path) -> ImageError:
    """Describe an image past the limit."""
    return ImageError(f"{path} has over {MOST_PIXELS:,} pixels. Shrink it, or cut it up.")


def damaged(path: Path, detail: object = None) -> ImageError:
    """Describe a file that a decoder failed on."""
    return ImageError(
        f"{path} is damaged, or is not a PNG, JPEG or TIFF image that sphering reads"
        f"{f' ({detail})' if detail else ''}. Save it again, or move it out of the folder."
    )


def needs_codecs(subject: str) -> ImageError:
    """Say that `subject`, a file and what is special about it, needs the optional decoders."""
    return ImageError(
        f"{subject} needs the imagecodecs package, which is not installed. In sphering's folder, "
        'run: pip install ".[images]"'
    )
