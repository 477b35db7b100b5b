"""Rows as points: few enough to see, and coloured by a label."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sphering.core.precision import Array
from sphering.plot import style

# More points than this only hide one another. Lone ones are kept, on a grid with this many cells
# along a side, each about a marker wide.
MOST_POINTS = 6000
_GRID = 96

# Past this many, points go into a vector file as one picture.
_VECTOR_POINTS = 1000


def thinned(points: Array) -> Array:
    """Return which rows to draw: a fixed random sample, and one from each cell that it misses."""
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    if not len(rows):
        raise ValueError("X has no whole row to draw. Pass some.")
    if len(rows) <= MOST_POINTS:
        return rows
    cells = np.zeros(len(rows), np.intp)
    for values in (points[rows, 0], points[rows, 1]):
        steps = (values - values.min()) * ((_GRID - 1) / (np.ptp(values) or 1))
        cells = cells * _GRID + steps.astype(np.intp)
    sample = np.random.default_rng(0).choice(len(rows), MOST_POINTS, replace=False)
    owners = np.full(_GRID**2, -1)
    owners[cells] = np.arange(len(rows))
    owners[cells[sample]] = -1
    return rows[np.sort(np.concatenate([sample, owners[owners >= 0]]))]


def per_row(values: Any, count: int, name: str) -> Array:
    """Return `values` as an array, if it has one for each of `count` rows."""
    # As NumPy text, every name in a list would take the room of the longest.
    is_text = isinstance(values, list | tuple) and any(isinstance(v, str) for v in values)
    array = np.asarray(values, dtype=object if is_text else None)
    if array.shape != (count,):
        raise ValueError(
            f"{name} has shape {array.shape}. Pass one value for each of X's {count:,} rows, such "
            "as a column of its table."
        )
    return array


def look(count: int) -> dict[str, Any]:
    """Return the properties of `count` points: the more, the smaller and fainter."""
    return {
        "s": float(np.clip(260 / np.sqrt(max(count, 1)), 4, 26)),
        "alpha": 0.85 if count <= 500 else 0.6,
        "linewidths": 0,
        "rasterized": count > _VECTOR_POINTS,
    }


def draw_points(ax: Axes, points: Array, color_by: Any = None) -> Array:
    """Draw the rows of `points`, of shape (n, 2), and return the numbers of those drawn."""
    rows = thinned(points)
    if len(rows) < len(points):
        style.note(ax, f"{len(rows):,} of {len(points):,} rows")
    x, y = points[rows].T
    if color_by is None:
        ax.scatter(x, y, color=style.BLUE, **look(len(rows)))
        return rows
    labels = per_row(color_by, len(points), "color_by")[rows]
    name = getattr(color_by, "name", None)
    title = "" if name is None else style.short(name)
    if labels.dtype.kind in "iuf" and len(np.unique(labels)) > len(style.COLORS):
        known = np.isfinite(labels)
        ax.scatter(x[~known], y[~known], color=style.GREY, **look(len(rows)))
        shades: dict[str, Any] = {"c": labels[known], "cmap": style.SEQUENTIAL}
        drawn = ax.scatter(x[known], y[known], **shades, **look(len(rows)))
        bar = ax.figure.colorbar(drawn, ax=ax, aspect=30, pad=0.02)
        bar.set_label(title, **style.literal(title))
        bar.ax.tick_params(labelsize=style.SMALL)
        bar.outline.set_visible(False)
    else:
        _draw_groups(ax, x, y, labels, title)
    return rows


def label_text(value: Any) -> str:
    """Write one label. An empty cell is "", and a whole number has no point."""
    text = "" if value is None else str(value)
    if isinstance(value, float | np.floating):
        text = "" if np.isnan(value) else text.removesuffix(".0")
    return "" if type(value).__name__ in ("NAType", "NaTType") else text


def _draw_groups(ax: Axes, x: Array, y: Array, labels: Array, title: str) -> None:
    """Give the commonest labels a colour and a marker each, and the rest grey."""
    if labels.dtype.kind in "iuf":
        order = np.argsort(labels, kind="stable")
        x, y, labels = x[order], y[order], labels[order]
    texts = np.array(list(map(label_text, labels)), dtype=object)
    counts = Counter(texts[texts != ""])
    most = len(style.COLORS) - (len(counts) > len(style.COLORS))
    common = dict(counts.most_common(most))
    # Numbers are in order already. Sorting text keeps its colours when the rows are reordered.
    ordered = counts if labels.dtype.kind in "iuf" else sorted(counts)
    names = [name for name in ordered if name in common]
    groups = [
        (texts == name, *each)
        for name, *each in zip(names, style.COLORS, style.MARKERS, strict=False)
    ]
    rest = np.array([text not in common for text in texts])
    if rest.any():
        groups.append((rest, style.GREY, "o"))
        names.append("(other)" if len(common) < len(counts) else "(missing)")
    handles = []
    for chosen, color, marker in groups:
        layer = 1 + (color != style.GREY)
        ax.scatter(x[chosen], y[chosen], color=color, marker=marker, zorder=layer, **look(len(x)))
        handles.append(Line2D([], [], color=color, marker=marker, linestyle="", markersize=5))
    style.legend(ax, handles, list(map(style.short, names)), title, handlelength=0.8)
