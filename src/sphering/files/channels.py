"""What an image's channels mean, and how to convert between grey, RGB and alpha."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sphering.core.precision import Array

# The values of TIFF's ExtraSamples tag.
BAND, PREMULTIPLIED_ALPHA, ALPHA = 0, 1, 2

_BASE_COUNTS = {"minisblack": 1, "miniswhite": 1, "rgb": 3}
_COLOUR_NAMES = {1: "grey", 2: "grey with alpha", 3: "RGB", 4: "RGBA"}


class Channels(NamedTuple):
    """An image's channels, in the terms of TIFF, which can describe those of PNG and JPEG too.

    Attributes
    ----------
    photometric : {"minisblack", "miniswhite", "rgb"}
        What the first channel, or the first three, hold.
    extrasamples : tuple of int
        The kind of each further channel: `BAND`, `PREMULTIPLIED_ALPHA` or `ALPHA`.
    planar : bool
        Whether the file stores one channel after another, rather than pixel by pixel.
    """

    photometric: str
    extrasamples: tuple[int, ...] = ()
    planar: bool = False

    @classmethod
    def colours(cls, count: int) -> "Channels":
        """Describe grey, grey with alpha, RGB or RGBA: 1 to 4 channels."""
        return cls("rgb" if count > 2 else "minisblack", () if count % 2 else (ALPHA,))

    @classmethod
    def bands(cls, count: int) -> "Channels":
        """Describe bands that are neither colours nor alpha."""
        return cls("minisblack", (BAND,) * (count - 1))

    @classmethod
    def from_json(cls, stored: Any) -> "Channels":
        """Undo `to_json`, or raise a ValueError."""
        match stored:
            case int() if stored in _COLOUR_NAMES:
                return cls.colours(stored)
            case {"photometric": str(name), "extrasamples": list(extras), "planar": bool(planar)}:
                kinds = BAND, PREMULTIPLIED_ALPHA, ALPHA
                if name in _BASE_COUNTS and all(each in kinds for each in extras):
                    return cls(name, tuple(map(int, extras)), planar)
        raise ValueError(f"{stored!r} describes no channels.")

    def to_json(self) -> int | Mapping[str, Any]:
        """Return just the count, if that says everything."""
        return self.size if self == Channels.colours(self.size) else self._asdict()

    @property
    def size(self) -> int:
        """The number of channels."""
        return _BASE_COUNTS[self.photometric] + len(self.extrasamples)

    @property
    def are_colours(self) -> bool:
        """Whether these are grey or RGB, and at most one alpha channel."""
        return self.extrasamples in ((), (ALPHA,), (PREMULTIPLIED_ALPHA,))

    @property
    def name(self) -> str:
        """A name for messages, such as "RGB" or "6-band"."""
        return _COLOUR_NAMES[self.size] if self.are_colours else f"{self.size}-band"

    def can_hold(self, other: "Channels") -> bool:
        """Tell whether `other` converts to these channels with none lost and no band invented."""
        if not (self.are_colours and other.are_colours):
            return self.size == other.size
        loses_colour = other.size > 2 >= self.size
        return not loses_colour and len(other.extrasamples) <= len(self.extrasamples)


def with_channels(values: Array, count: int) -> Array:
    """Repeat grey as RGB and add an opaque alpha, or undo that, to get `count` channels."""
    given = values.shape[2]
    if given == count:
        return values
    colours = values[..., [0, 1, 2] if given > 2 else [0, 0, 0]][..., : 3 if count > 2 else 1]
    if count % 2:
        return colours
    opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    alpha = np.full_like(values[..., :1], opaque) if given % 2 else values[..., -1:]
    return np.concatenate([colours, alpha], axis=2)
