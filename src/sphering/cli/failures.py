"""Say what went wrong in one line, in the command line's own words."""

import re

import click

from sphering.files.tables import TableError

FAILED = 2
"""The exit status after an error."""

# The library's messages name Python arguments. In order: phrases first, then single names.
_WORDING = [
    (r", or ddof=0; if the samples are in columns, pass sample_axis=1", " or --features-in-rows"),
    (r" with ddof=1", ""),
    (r"None for all, ", ""),
    (r"Call fit with n_components set[^.]*", "Keep fewer components with -k"),
    (r", with shrinkage too", ""),
    (r"\b(kernel|block)_(?:size|shape)\b", r"--\1"),
    (r"\bn_components=", "-k "),
    (r"\bn_components\b", "-k"),
    (r"\b(method|epsilon|missing)='?([\w.+-]*\w)'?", r"--\1 \2"),
    (r"(?:^|(?<=\. ))X\b", "The data"),
    (r"(?<!')\bX\b(?!')", "the data"),
]


class CommandError(ValueError):
    """A command cannot do as it was asked. The message is ready for the user."""


def explain(error: Exception) -> str:
    """The line that tells a user of `error`."""
    if isinstance(error, TableError | CommandError):
        message = str(error)
    elif isinstance(error, click.ClickException):
        message = f"{error.format_message()} See --help."
    elif isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        message = f"{place}{error.strerror or error}."
    elif isinstance(error, ValueError | MemoryError):
        message = str(error) or "There is not enough memory."
        for pattern, words in _WORDING:
            message = re.sub(pattern, words, message)
    else:
        message = f"This is a fault in sphering; please report it. {type(error).__name__}: {error}"
    return printable(message)


def printable(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would take for a command."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", " ".join(text.splitlines()))
