"""Tell whether a first row with numbers names the columns, as wavelengths and years do.

It is a header only if it could not be data. If it merely looks unusual, the user is asked.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from sphering.files.tables.numbers import Floats, Mask

_OVER_ROW_NAMES = re.compile(r"(?:\w+[ _.])?(?:id|name|label|sample|gene|subject)s?", re.IGNORECASE)

_STEP_TOLERANCE = 0.1
"""Steps count as even within this share of their mean: wavelengths are often rounded."""

_ORDERED_BY_DESIGN = 10
"""This many numbers fall in order by chance once in 1.8 million rows (2 / 10!)."""

_FEWEST_ROWS = 5
"""Fewer rows do not show a column's range, nor that it counts them."""

_RATING_SPAN = 10
"""Whole numbers this close together are ratings or small counts, which form 3, 4, 5 by chance."""


@np.errstate(all="ignore")
def names_columns(
    top: Floats, below: Floats, labels: Sequence[str], words: int, is_expected: bool
) -> bool | None:
    """Whether `top` (m,) is a header over `below` (n, m); None if it may as well be data.

    `labels` (n + 1,) is the first column with a word beside `top`, or a first column that starts
    blank, or is empty. `words` counts the row's words above numbers; with any, it is no sound
    row of data. `is_expected` is false if the model's table had no header.
    """
    word, names = (labels[0], labels[1:]) if labels else (None, ())
    if not len(below) or (word and stem(word) in map(stem, names)):
        return None if words else False
    m, steps = len(top), np.diff(top)
    in_order, is_long = abs(np.sign(steps).sum()) == m - 1, m >= _ORDERED_BY_DESIGN
    counts = m > 1 and top[0] in (0, 1) and (steps == 1).all()
    is_even = _alone_even(top, below)
    are_years = _are_years(top).all() and _are_years(below).mean() < 1 / 4
    are_ordered = (np.diff(below) * steps > 0).all(axis=1).mean() >= 1 / 2
    is_planned = (is_even or _alone_even(np.log(top), np.log(below))) or (
        in_order
        and m > 1
        and (are_years or (is_long and not are_ordered) or (counts and top[0] == 0))
    )
    is_far = _is_far(top, below)
    is_named = bool(word and _OVER_ROW_NAMES.fullmatch(word))
    if words:
        return True if words > m or is_planned or is_far or is_named or are_years else None

    is_open = word == ""
    counted = [[str(i + first) for i in range(len(names))] for first in (0, 1)]
    if (is_named and in_order) or (is_open and len(names) >= _FEWEST_ROWS and names in counted):
        return True
    both = np.vstack([top, below])
    are_ratings = _are_whole(both).all() and np.nanmax(both) - np.nanmin(both) <= _RATING_SPAN
    if are_ratings and not (is_named or (is_long and is_even)):
        return None if is_open or (is_expected and is_even and (counts or m > 3)) else False
    is_round = _are_whole(top).all() and _are_whole(below).all(axis=1).mean() < 1 / 10
    # pandas numbers its columns from 0, and writes every digit of the data.
    is_default = counts and (
        (below.round(5) != below).mean() > 1 / 2 or (is_round and m > 2 and not top[0])
    )
    is_proven = is_far or is_default or (is_even and (is_long or are_years))
    if is_open:
        return True if is_planned and (is_proven or len(set(names)) == len(names)) else None
    if not is_expected:
        return None if is_named or (is_proven and is_planned and (is_long or not top[0])) else False
    signs = [in_order and m > 1, is_far, is_round, word and _is_unlike(word, names)]
    if (is_planned and is_proven) or all(signs):
        return True
    return None if is_named or is_planned or sum(map(bool, signs)) > 1 else False


def stem(label: str) -> str:
    """What P1 and P20 have in common."""
    return re.sub("[0-9]+", "0", label)


def _is_unlike(word: str, labels: Sequence[str]) -> bool:
    """Whether `labels` are all numbered, or all repeat, or all have capitals, and `word` not."""
    are_numbered = stem(word) == word and all(stem(label) != label for label in labels)
    are_groups = min(Counter(labels).values()) > 1
    return are_numbered or are_groups or (word.islower() and not any(map(str.islower, labels)))


def _is_far(top: Floats, below: Floats) -> bool:
    """Whether most of `top` lies over twice a column's range away from that column."""
    low, high = np.fmin.reduce(below), np.fmax.reduce(below)
    reach = 2 * np.fmax(high - low, 2 * _are_whole(below).all(axis=0))
    if len(below) < _FEWEST_ROWS and len(top) < _ORDERED_BY_DESIGN:
        reach += 10 * np.fmax(high, -low)
    return bool((np.fmax(top - high, low - top) > reach).mean() > 1 / 2)


def _are_whole(values: Floats) -> Mask:
    return (values == np.rint(values)) | np.isnan(values)


def _are_years(values: Floats) -> Mask:
    return _are_whole(values) & (values >= 1800) & (values <= 2200)


def _alone_even(top: Floats, below: Floats) -> bool:
    """Whether `top` moves in even steps, and most rows `below` do not. Any two numbers do."""
    if len(top) < 3:
        return False
    steps = np.diff(np.vstack([top, below]))
    usual = steps.mean(axis=1, keepdims=True)
    # One or two pairs of steps are that near by chance, so short rows are held to less.
    tolerance = _STEP_TOLERANCE * min(1, (len(top) - 2) / 4)
    even = (np.abs(steps - usual) < tolerance * np.abs(usual)).all(axis=1)
    return bool(even[0] and 2 * even[1:].sum() < len(below))
