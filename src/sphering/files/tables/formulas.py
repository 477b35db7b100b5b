"""Keep a label in CSV from being run as a formula, by an apostrophe that the reader removes."""

import re

import polars as pl

# After a sign or @ it takes a call, a link, arithmetic or a cell's address to make a formula, so
# -5, +44 20, -ctrl and +/- are left alone. Labels that already have apostrophes get one more.
_FORMULA = (
    r"'*\s*(?:=[\s\S]|[-+@][\s\S]*(?:\w\(|[|!]|[\w)]\s*[-+*/^&=]\s*[\w(])"
    r"|[-+]\$?[A-Za-z]{1,3}\$?[0-9]+$)"
)
_ESCAPED = f"^'({_FORMULA})"


def escape(text: pl.Series) -> pl.Series:
    """`text` with an apostrophe before each formula. A number such as -1e-5 is none."""
    # The whole pattern takes milliseconds to compile.
    if not text.str.contains("[-+@=]").any():
        return text
    is_formula = text.str.contains(f"^{_FORMULA}") & text.cast(pl.Float64, strict=False).is_null()
    return ("'" + text).zip_with(is_formula, text).alias(text.name)


def unescape(text: pl.Series) -> pl.Series:
    """Undo `escape`."""
    return text.str.replace(_ESCAPED, "$1")


def unescape_cell(cell: str) -> str:
    """Undo `escape` for one cell."""
    return cell[1:] if cell.startswith("'") and re.match(_ESCAPED, cell) else cell
