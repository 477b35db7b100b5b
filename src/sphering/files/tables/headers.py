"""Tell whether a first row of numbers names the columns, as wavelengths, years and doses do."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from sphering.files.tables.numbers import Floats, Mask

_OVER_ROW_NAMES = re.compile(r"(?:\w+[ _.])?(?:id|name|label|sample|gene|subject)s?", re.IGNORECASE)

_STEP_TOLERANCE = 0.1
"""Steps count as even within this share of the usual one: wavelengths are often rounded.

One or two pairs of steps are that near by chance, so short rows are held to a share of it.
"""

_ORDERED_BY_DESIGN = 10
"""This many numbers fall in order by chance once in 1.8 million rows (2 / 10!)."""

_FEWEST_ROWS = 4
"""Fewer rows than this do not show what is usual for a row of data."""

_MOST_DIGITS = 6
"""People do not type more significant digits into a name, so more need not be counted."""


def names_columns(top: Floats, below: Floats, labels: Sequence[str]) -> bool | None:
    """Whether `top` (m,) is a header over `below` (n, m); None if it may as well be data.

    `labels` (n + 1,) is the first column that has a word beside `top`, or is empty. Each way in
    which `top` differs from the rows below is a sign of a header. Where its numbers are in
    order, two signs decide and one leaves a doubt. Where they are not, it takes two for a doubt.
    """
    if len(top) < 2 or not len(below) or len(np.unique(top)) < len(top):
        return False
    with np.errstate(all="ignore"):
        steps, steps_below = np.diff(top), np.diff(below)
        in_order, is_long = abs(np.sign(steps).sum()) == len(steps), len(top) >= _ORDERED_BY_DESIGN
        if in_order and _are_years(top).all() and _are_years(below).mean() < 1 / 4:
            return True
        if (steps[0] > 0 or is_long) and _alone_even(top, below):
            return True
        if labels and _stem(labels[0]) in map(_stem, labels[1:]):
            return False
        signs = _label_signs(labels[0], labels[1:]) if labels else 0
        signs += _alone_even(np.log(top[top > 0]), np.log(below[:, top > 0]))
        if len(below) >= _FEWEST_ROWS or is_long:
            low, high = np.fmin.reduce(below), np.fmax.reduce(below)
            signs += 2 * (np.fmax(top - high, low - top) > high - low).sum() > len(top)
            digits = _digits(below).sum(axis=1)
            signs += _digits(top).sum() < min(digits.min(), 2 / 3 * np.median(digits))
            if in_order and (is_long or (labels and len(top) > 2 and steps[0] > 0)):
                signs += (steps_below * steps > 0).all(axis=1).mean() < 1 / 20
    return False if signs + in_order < 2 else True if in_order and signs > 1 else None


def _label_signs(word: str, labels: Sequence[str]) -> int:
    """How many signs there are that `word` is the name of `labels`, and not one of them."""
    if _OVER_ROW_NAMES.fullmatch(word):
        return 2
    are_numbered = _stem(word) == word and all(_stem(label) != label for label in labels)
    are_groups = min(Counter(labels).values()) > 1
    return are_numbered or are_groups or (word.islower() and not any(map(str.islower, labels)))


def _stem(label: str) -> str:
    """What P1 and P20 have in common."""
    return re.sub("[0-9]+", "0", label)


def _are_years(values: Floats) -> Mask:
    return (values == np.rint(values)) & (values >= 1800) & (values <= 2200)


def _alone_even(top: Floats, below: Floats) -> bool:
    """Whether `top` moves in even steps, and most rows `below` do not. Any two numbers do."""
    if len(top) < 3:
        return False
    steps = np.diff(np.vstack([top, below]))
    usual = steps.mean(axis=1, keepdims=True)
    tolerance = _STEP_TOLERANCE * min(1, (len(top) - 2) / 4)
    even = (np.abs(steps - usual) < tolerance * np.abs(usual)).all(axis=1)
    return bool(even[0] and 2 * even[1:].sum() < len(below))


def _digits(values: Floats) -> Floats:
    """The significant digits of each value: 1 for 0, 0.1 and 300, and 3 for 4.25."""
    leading = np.nan_to_num(values / 10 ** np.floor(np.log10(np.abs(values))))
    more = (~np.isclose(leading, leading.round(k), 1e-12, 0) for k in range(_MOST_DIGITS - 1))
    return sum(more, np.ones(values.shape))
