"""Random tables as people keep them give every row back, or a question that can be answered.

`SPHERING_EXAMPLES=10000 pytest -s` tries more, and prints how many questions each kind got.
"""

import os
import re
from collections import Counter

import numpy as np
from numpy.testing import assert_array_equal

from sphering.files.tables import TableError

TRIES = int(os.environ.get("SPHERING_EXAMPLES", 200))
CATEGORIES = ["Total", "Mean", "Average", "Poor", "Good", "Fair", "Low", "High", "None of these"]
NAMES = ["Mean Girls", "Total Recall", "Average income", "United Arab Emirates", "Chad", "Max"]
LOOKS_LIKE_A_SUMMARY = {"Total", "Mean", "Average"}


def numbers(rng, n, d):
    kind = rng.integers(5)
    if kind == 0:
        return rng.integers(1, 6, (n, d)).astype(float)
    if kind == 1:
        return rng.poisson(rng.choice([0.5, 2, 20]), (n, d)).astype(float)
    if kind == 2:
        return 10.0 * rng.integers(1, 10, (n, d))
    centres = 10 ** rng.uniform(0, 3, d)
    return (centres * rng.normal(1, rng.choice([0.02, 0.3]), (n, d))).round(rng.integers(3))


def labels(rng, n):
    kind = rng.integers(5)
    if kind == 0:
        return None
    if kind == 1:
        return rng.permutation([*NAMES, *(f"s{i}" for i in range(n))])[:n].tolist()
    chosen = rng.choice(rng.choice(CATEGORIES, rng.integers(2, 6), replace=False), n).tolist()
    return sorted(chosen, reverse=bool(kind % 2)) if kind > 2 else chosen


def ordinary_table(rng):
    """The text, the values, the labels, whether it has a header, and whether it is clean."""
    n, d = rng.choice([rng.integers(3, 10), rng.integers(10, 100)]), rng.integers(2, 7)
    values, names, has_header = numbers(rng, n, d), labels(rng, n), rng.random() < 0.5
    if rng.random() < 0.3:
        # Without a label, a last row that is blank cannot be told from a sheet's margin.
        values[rng.choice(n - (names is None), 1 + n // 20, replace=False)] = np.nan
    rows = [[f"{x:.10g}".replace("nan", "") for x in row] for row in values]
    header = [f"q{j}" for j in range(d)]
    if names is not None:
        place = rng.choice([0, d])
        for row, name in zip([header, *rows], ["kind", *names], strict=True):
            row.insert(place, name)
    # A table is clean unless one row alone has the name of a summary.
    counts = Counter(name for name, row in zip(names or [], values, strict=False) if row[0] >= 0)
    is_clean = all(counts[name] != 1 for name in LOOKS_LIKE_A_SUMMARY)
    text = "".join(",".join(row) + "\n" for row in [header] * has_header + rows)
    return text, values, names, has_header, is_clean


def answering(read, text, has_header, **answers):
    """The table, and the options that its questions asked for. Any other error is raised."""
    try:
        return read(text, **answers), answers
    except TableError as error:
        if "may be names or data" in str(error) and "header" not in answers:
            return answering(read, text, has_header, **answers, header=has_header)
        if (rows := re.search(r"--keep-rows (\S+)", str(error))) and "keep_rows" not in answers:
            return answering(read, text, has_header, **answers, keep_rows=(rows[1],))
        raise


def test_every_row_comes_back_or_there_is_a_question(read):
    tried, asked = Counter(), Counter()
    for seed in range(TRIES):
        text, values, names, has_header, is_clean = ordinary_table(np.random.default_rng(seed))
        kind = ("header" if has_header else "no header", "clean" if is_clean else "a lone Total")
        table, answers = answering(read, text, has_header)
        tried[kind] += 1
        asked[kind] += bool(answers)
        assert (table.has_header, table.n_rows) == (has_header, len(values)), seed
        assert names is None or names in table.carried.values(), seed
        if len(table.features) == values.shape[1]:  # 1, 2, 3, 4, 5 would count the rows.
            assert_array_equal(table.values, values, str(seed))
    print({kind: f"{asked[kind]} of {tried[kind]}" for kind in sorted(tried)})
    assert asked["header", "clean"] == 0
