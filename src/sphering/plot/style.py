"""The look that the plots share. It is set on each plot, and never on Matplotlib's settings."""

import math
import unicodedata
from functools import cache
from typing import Any

from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart, then two
# of Paul Tol's. Each goes with a marker, so that grey print tells them apart too.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
COLORS = (
    BLUE,
    ORANGE,
    GREEN,
    "#CC79A7",
    "#56B4E9",
    RED,
    "#222222",
    "#999933",
    "#882255",
    "#332288",
)
MARKERS = ("o", "^", "s", "D", "v", "P", "X", "<", ">", "*")
INK, MUTED, GREY, FAINT = "#222222", "#5F6368", "#B4B9BF", "#E6E8EB"
DIVERGING, SEQUENTIAL = "RdBu_r", "viridis"

# Inches and points: a column of a journal, or the width of a phone.
SIZE = (4.8, 3.7)
TALL = (4.8, 4.3)  # With room for a legend, or for slanted names.
SMALL = 8.5

_LONGEST_NAME = 24

# Characters that fit in a line under a plot, and the inches that its ticks and label take there.
_LEGEND_WIDTH, _LEGEND_DROP = 58, 0.48

# Beside control characters, those that would turn the direction of the text around them.
_TURNING = ("LRE", "RLE", "LRO", "RLO", "LRI", "RLI", "FSI")
_UNSEEN = ("Cc", "Cs", "Cn", "Zl", "Zp")


def axes(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    """Return `ax`, or the axes of a new figure, in the shared style."""
    if ax is None:
        # Importing pyplot picks a screen backend, which a caller with its own figure may not want.
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(MUTED)
    ax.tick_params(which="both", color=MUTED, labelsize=SMALL)
    ax.set_axisbelow(True)
    return ax


def pair(ax: Any, size: tuple[float, float] = (2 * SIZE[0] - 0.6, 4.0)) -> Any:
    """Return `ax` if it is two axes, or those of a new figure, side by side."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(1, 2, figsize=size, layout="constrained")[1]
    if isinstance(ax, Axes) or len(ax) != 2:
        raise ValueError("This plot has two panels. Pass ax=pyplot.subplots(1, 2)[1].")
    return ax


def printable(name: object) -> str:
    """Return a user's name on one line, with no control characters."""
    if (text := str(name)).isprintable():
        return text
    return "".join(
        " " if unicodedata.category(c) in _UNSEEN or unicodedata.bidirectional(c) in _TURNING else c
        for c in text
    )


def short(name: object, longest: int = _LONGEST_NAME) -> str:
    """Return a user's name, cut in the middle if it would crowd a plot."""
    text, half = printable(name), longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[1 - half :]}"


def literal(*texts: str) -> dict[str, Any]:
    """Return the text properties that show `texts` as they are: no formulas, and no empty boxes."""
    spare = {_family_with(c) for text in texts for c in text if not c.isascii()}
    families = [*rcParams["font.family"], *sorted(filter(None, spare))]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def label(ax: Axes, x: str, y: str) -> None:
    """Name both axes, literally."""
    ax.set_xlabel(x, **literal(x))
    ax.set_ylabel(y, **literal(y))


def legend(ax: Axes, handles: list[Any], names: list[str], title: str = "", **look: Any) -> None:
    """Add a legend under the plot, where it covers nothing and takes none of a phone's width."""
    longest = max(len(line) for name in names for line in name.split("\n"))
    drop = ScaledTranslation(0, -_LEGEND_DROP, ax.figure.dpi_scale_trans)
    lines = math.ceil(len(names) / max(1, _LEGEND_WIDTH // (longest + 5)))
    look = {"ncols": math.ceil(len(names) / lines), "handletextpad": 0.5} | look
    box = ax.legend(
        handles,
        ["name"] * len(names),  # Set below, since a name may start with an underscore.
        title=title or None,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + drop,
        frameon=False,
        fontsize=SMALL,
        title_fontsize=SMALL,
        borderaxespad=0,
        columnspacing=1.2,
        labelspacing=0.35,
        **look,
    )
    for text, name in zip([box.get_title(), *box.get_texts()], [title, *names], strict=True):
        text.set(text=name, **literal(name))


def note(ax: Axes, text: str) -> None:
    """Say in small print, above the plot, what it leaves out."""
    earlier = ax.get_title("right")
    text = f"{earlier}; {text}" if earlier else text
    ax.set_title(text, loc="right", fontsize=SMALL - 1, color=MUTED)


def cross(ax: Axes) -> None:
    """Draw faint lines through the origin."""
    ax.axhline(0, color=FAINT, linewidth=0.8, zorder=0)
    ax.axvline(0, color=FAINT, linewidth=0.8, zorder=0)


@cache
def _family_with(character: str) -> str | None:
    """Name an installed font that has `character`, if Matplotlib's default lacks it."""
    return next((name for name, codes in _fonts() if ord(character) in codes()), None)


@cache
def _fonts() -> list[tuple[str | None, Any]]:
    """List the upright fonts, the default and then the sans-serifs first, to be opened lazily."""

    def codes(path: Any) -> Any:
        return cache(lambda: font_manager.get_font(path).get_charmap().keys())

    regular = {
        font.name: font.fname
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400) and "Last Resort" not in font.name
    }
    names = sorted(regular, key=lambda name: ("Sans" not in name, "Mono" in name, name))
    default = font_manager.findfont(font_manager.FontProperties())
    return [(None, codes(default)), *((name, codes(regular[name])) for name in names)]
