"""Names beside points, moved apart each time that the figure is drawn."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Annotation, Text

from sphering.core.precision import Array
from sphering.plot import style, text

# The places tried for a name, the best first: a distance in points, and a turn from its direction.
_DISTANCES = np.repeat([3, 11, 20, 32, 46], 12)
_TURNS = np.radians(np.tile([0, 30, -30, 60, -60, 90, -90, 120, -120, 150, -150, 180], 5))
_COSTS = _DISTANCES + 5 * np.abs(_TURNS)

# Covering a square point of another name is as bad as standing this many points further off.
_OVERLAP_COST = 4


class _Spacer(Artist):
    """Draws nothing. It runs before the names are drawn, when the axes have their final size."""

    def __init__(self, ax: Axes, names: list[Annotation], angles: Array, clear: Array) -> None:
        super().__init__()
        self.ax, self.names, self.angles, self.clear = ax, names, angles, clear
        self.set(zorder=0, in_layout=False)

    def draw(self, renderer: RendererBase) -> None:
        point = float(renderer.points_to_pixels(1))  # type: ignore[arg-type]
        frame = self.ax.bbox.get_points() / point
        anchors = self.ax.transData.transform([name.xy for name in self.names]) / point
        spots = self.ax.transData.transform(self.clear) / point
        taken = np.stack([spots - 1.5, spots + 1.5], axis=1)
        for name, anchor, angle in zip(self.names, anchors, self.angles, strict=True):
            half = np.array(Text.get_window_extent(name, renderer).size) / point / 2 + [1.5, 0.5]
            ways = np.column_stack([np.cos(angle + _TURNS), np.sin(angle + _TURNS)])
            # The box touches the point that lies that far away, by its side or by its corner.
            offsets = ways * _DISTANCES[:, None] + np.clip(1.6 * ways, -1, 1) * half
            boxes = np.stack([anchor + offsets - half, anchor + offsets + half], axis=1)
            outside = 4 * half.prod() - _overlaps(boxes, frame[None])
            best = np.argmin(_COSTS + _OVERLAP_COST * (_overlaps(boxes, taken) + outside))
            name.xyann = tuple(offsets[best])
            assert name.arrow_patch is not None
            name.arrow_patch.set_visible(bool(_DISTANCES[best] > _DISTANCES[0]))
            taken = np.concatenate([taken, boxes[best, None]])


def name_points(
    ax: Axes, points: Array, names: Sequence[str], angles: Array, clear: Array | None = None
) -> None:
    """Write a name beside each point, toward its angle if there is room. The first choose first.

    Names keep off one another, and off the places in `clear`, which are by default the points.
    """
    leader = {"arrowstyle": "-", "color": style.MUTED, "linewidth": 0.4, "shrinkA": 0, "shrinkB": 1}
    backing = {"boxstyle": "square,pad=0.08", "facecolor": "white", "alpha": 0.7, "linewidth": 0}
    texts = [
        ax.annotate(
            name,
            (x, y),
            (0, 0),
            textcoords="offset points",
            arrowprops=leader,
            bbox=backing,
            ha="center",
            va="center",
            fontsize=style.SMALL - 0.5,
            color=style.INK,
            in_layout=False,
            zorder=6,
            **text.literal(name),
        )
        for (x, y), name in zip(points, names, strict=True)
    ]
    if texts:
        ax.add_artist(_Spacer(ax, texts, angles, points if clear is None else clear))


def _overlaps(boxes: Array, others: Array) -> Array:
    """Return the area that each box shares with the others; a box is its two corners."""
    low = np.maximum(boxes[:, None, 0], others[:, 0])
    high = np.minimum(boxes[:, None, 1], others[:, 1])
    return np.maximum(high - low, 0).prod(axis=2).sum(axis=1)
