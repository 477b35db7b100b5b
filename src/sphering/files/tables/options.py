"""What a caller can say about a table, where the file alone does not."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Overrides for what is otherwise found from the file. Ordinary files need none.

    Attributes
    ----------
    columns, labels
        The columns to use as features, and those to carry as labels. Each entry is a name, a
        position counted from 1, a range `first:last`, or several of these joined by commas.
    features_in_rows
        Turn the table, so that each of its columns is a sample.
    sheet
        A workbook's sheet, by name or by position counted from 1.
    encoding, separator, decimal
        For text: a Python codec; one character, "tab" or "blank"; "." or ",".
    header
        Whether the table's first row holds names.
    expected
        The features that a model needs. Where the table has them all, they are the features, in
        this order, and every other column is a label.
    keep_empty_rows
        Take an empty row for a sample with every value missing, not for a spacer.
    """

    columns: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    features_in_rows: bool = False
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    expected: tuple[str, ...] = ()
    keep_empty_rows: bool = False
