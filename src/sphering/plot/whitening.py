"""Data before and after whitening: its cloud, its covariance and its correlation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse

from sphering.core.moments import Moments
from sphering.core.precision import Array
from sphering.diagnostics import before_after as sides
from sphering.diagnostics.before_after import Side
from sphering.diagnostics.projection import model_of
from sphering.plot import style
from sphering.plot.features import slanted, some_ticks
from sphering.plot.points import draw_points

KINDS = ("cloud", "covariance", "correlation")

# More columns than this would be under a pixel each, so evenly spaced ones stand for them.
MOST_COLUMNS = 1024

_MOST_NAMES, _MOST_FIGURES = 24, 6
_LONGEST_NAME = 18  # Names stand on two sides here, so long ones shrink the map twice.


def before_after(
    est: Any,
    X: Any,
    kind: str = "cloud",
    *,
    color_by: Any = None,
    columns: Sequence[int] = (0, 1),
    ax: Any = None,
) -> Any:
    """Draw X and its scores side by side. `ax` is a pair of axes.

    Parameters
    ----------
    kind : {"cloud", "covariance", "correlation"}, default="cloud"
        The function that draws each side.
    color_by, columns
        As in `cloud`. Scores that belong to no column are shown by their first two.
    """
    if kind not in KINDS:
        raise ValueError(f"kind={kind!r} is not allowed. Pass one of {KINDS}.")
    model = model_of(est)
    both, ax = sides.before_after(model, X), style.pair(ax)
    planes = columns, columns if model.map.keeps_shape else (0, 1)
    for panel, side, plane, title in zip(ax, both, planes, ("Before", "After"), strict=True):
        if kind == "cloud":
            draw_cloud(style.axes(panel), side, plane, color_by)
        else:
            shown = spaced(len(side.names))
            draw_matrix(style.axes(panel), side.moments(shown), kind, side.names, shown)
        panel.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    return ax


def cloud(
    X: Any, color_by: Any = None, *, columns: Sequence[int] = (0, 1), ax: Axes | None = None
) -> Axes:
    """Draw two columns of X on equal axes, with ellipses at one and two standard deviations.

    The ellipses of white data are circles. `color_by` has a label or a number for each row.
    """
    side = Side.of(X)
    return draw_cloud(style.axes(ax), side, columns, color_by)


def covariance(X: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the covariance of X as a heat map."""
    return _heat_map(X, "covariance", ax)


def correlation(X: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the correlation of X as a heat map."""
    return _heat_map(X, "correlation", ax)


def spaced(width: int, most: int = MOST_COLUMNS) -> Array:
    """Return the numbers of up to `most` evenly spaced columns."""
    if not width:
        raise ValueError("The scores have no variance to draw. Fit with a larger n_components.")
    return np.arange(0, width, -(-width // most))


def draw_cloud(ax: Axes, side: Side, columns: Sequence[int], color_by: Any) -> Axes:
    """Draw two columns of one side."""
    if len(columns) != 2 or not all(0 <= j < len(side.names) for j in columns):
        raise ValueError(
            f"columns={tuple(columns)} is not two of the {len(side.names)} columns here, which are "
            "counted from 0. Pass two that exist; a cloud needs two columns, and two components."
        )
    points = side.values(np.array(columns))
    draw_points(ax, points, color_by)
    whole = points[np.isfinite(points).all(axis=1)]
    centre = whole.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(whole.T, ddof=min(1, len(whole) - 1)))
    height, width = 2 * np.sqrt(np.maximum(variances, 0))
    angle = np.degrees(np.arctan2(axes[1, 1], axes[0, 1]))
    for radius, dashes in ((1, "-"), (2, "--")):
        look: dict[str, Any] = {"color": style.INK, "linewidth": 1, "linestyle": dashes}
        size = radius * width, radius * height
        ax.add_patch(Ellipse(tuple(centre), *size, angle=angle, fill=False, zorder=3, **look))
    ax.set_aspect("equal", adjustable="datalim")
    style.label(ax, *(style.short(side.names[j]) for j in columns))
    return ax


def draw_matrix(ax: Axes, moments: Moments, kind: str, names: Sequence[str], shown: Array) -> Axes:
    """Draw the covariance or the correlation in `moments`, those of the columns `shown`."""
    matrix = moments.covariance if kind == "covariance" else moments.correlation
    size, top = len(matrix), float(np.abs(matrix).max()) or 1
    if size < len(names):
        style.note(ax, f"{size:,} of {len(names):,} columns")
    colors: dict[str, Any] = {"cmap": style.DIVERGING, "vmin": -top, "vmax": top}
    labels = [style.short(names[j], _LONGEST_NAME) for j in shown]
    if size <= _MOST_NAMES:
        ticks, edges = list(range(size)), np.arange(size + 1) - 0.5
        cells: Any = ax.pcolormesh(edges, edges, matrix, edgecolor="white", linewidth=0.5, **colors)
        ax.set(aspect="equal", ylim=(size - 0.5, -0.5))
    else:
        ticks, cells = some_ticks(labels), ax.imshow(matrix, **colors)
    labels = [labels[j] for j in ticks]
    text = style.literal(*labels)
    text["fontsize"] = style.SMALL - 1.5 * (len(ticks) > 10)
    ax.set_xticks(ticks, labels, **slanted(labels), **text)
    ax.set_yticks(ticks, labels, **text)
    ax.set_anchor("N")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    for (i, j), value in np.ndenumerate(matrix if size <= _MOST_FIGURES else []):
        color = "white" if abs(value) > 0.6 * top else style.INK
        words = _rounded(value, top)
        ax.text(j, i, words, ha="center", va="center", color=color, fontsize=style.SMALL - 1)
    bar = ax.figure.colorbar(cells, cax=ax.inset_axes((1.04, 0, 0.04, 1)), label=kind.title())
    bar.ax.tick_params(labelsize=style.SMALL - 1, color=style.MUTED)
    bar.ax.yaxis.label.set_fontsize(style.SMALL)
    bar.outline.set_visible(False)
    return ax


def _heat_map(X: Any, kind: str, ax: Axes | None) -> Axes:
    side = Side.of(X)
    shown = spaced(len(side.names))
    moments = side.moments(shown)
    return draw_matrix(style.axes(ax), moments, kind, side.names, shown)


def _rounded(value: float, top: float) -> str:
    """Write `value` to the digits that its colour shows beside the largest, `top`."""
    decimals = 2 - int(np.floor(np.log10(top * 1.001)))
    text = f"{value:z.{max(0, decimals)}f}" if -3 < decimals < 5 else f"{value:.0e}"
    return text.replace("-", "−") if round(value, decimals + 2) else "0"
