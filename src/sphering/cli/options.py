"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from sphering.cli.failures import CommandError
from sphering.files.tables import ReadOptions
from sphering.model.choosing import RULES

Data = Annotated[str, Argument(metavar="DATA", help="A table, or - for standard input.")]
DataOrFolder = Annotated[
    str, Argument(metavar="DATA", help="A table, - for standard input, or a folder of pictures.")
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file written by --model.")]

_OUTPUT = Option(
    "-o",
    "--output",
    metavar="OUT",
    help="Write a table: .csv, .tsv, .xlsx, .parquet, .arrow, .npy, or - for standard output. "
    "For pictures, a new folder.",
)
Output = Annotated[str, _OUTPUT]
OptionalOutput = Annotated[str | None, _OUTPUT]
SavedModel = Annotated[
    Path | None,
    Option("--model", metavar="FILE", help="Save the model, for transform and inverse."),
]
Components = Annotated[
    str | None,
    Option(
        "-k",
        "--components",
        metavar="N|FRACTION|RULE",
        help="Keep this many components, this share of the variance, or as many as a rule picks "
        f"({', '.join(RULES)}). By default, all.",
    ),
]
Report = Annotated[
    Path | None,
    Option("--report", metavar="FILE", help="Write the findings and plots as one HTML file."),
]
ColorBy = Annotated[
    str | None, Option(metavar="COLUMN", help="Colour the report's points by this column.")
]


def _picture_option(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel="For a folder of pictures", **settings)


Block = Annotated[
    str | None, _picture_option(metavar="N|HxW", help="Whiten each tile of this size by itself.")
]
Shared = Annotated[
    bool, _picture_option("--shared", help="Give all tiles one map, which serves any size.")
]
Kernel = Annotated[
    str | None, _picture_option(metavar="N|HxW", help="Whiten by a filter of this odd size.")
]
Previews = Annotated[
    Path | None,
    _picture_option(
        "--pictures", metavar="FOLDER", help="Write the scores as pictures to look at."
    ),
]
Json = Annotated[bool, Option("--json", help="Print the summary as JSON.")]


def _reader_option(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel="Reading (ordinary files need none)", **settings)


_DROP = "drop: leave out rows with missing cells, even if that is over a fifth."
Missing = Annotated[Literal["drop"] | None, _reader_option(help=_DROP)]
Imputable = Annotated[
    Literal["drop", "impute"] | None, _reader_option(help=f"{_DROP} impute: estimate those cells.")
]

_READER_OPTIONS = {
    "columns": Annotated[
        list[str] | None,
        _reader_option(metavar="A,B,C:F", help="The features, by name, position or range."),
    ],
    "labels": Annotated[
        list[str] | None,
        _reader_option(metavar="A,B,C:F", help="Columns to carry to the output unchanged."),
    ],
    "features_in_rows": Annotated[
        bool | None, _reader_option("--features-in-rows", help="Each column is a sample.")
    ],
    "header": Annotated[
        bool | None,
        _reader_option("--header/--no-header", help="Whether the first row holds names."),
    ],
    "sheet": Annotated[str | None, _reader_option(metavar="NAME|N", help="The workbook's sheet.")],
    "encoding": Annotated[str | None, _reader_option(metavar="NAME", help="Such as cp1251.")],
    "separator": Annotated[
        str | None, _reader_option(metavar="CHAR", help="A character, tab or blank.")
    ],
    "decimal": Annotated[str | None, _reader_option(metavar=".|,", help="The decimal mark.")],
}


def reads_tables(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """Give `command` every reader's option, gathered into its parameter `reading`."""

    @functools.wraps(command)
    def gathering(**arguments: Any) -> int | None:
        given = {name: arguments.pop(name) for name in _READER_OPTIONS}
        given = {k: tuple(v) if isinstance(v, list) else v for k, v in given.items()}
        reading = ReadOptions(**{k: v for k, v in given.items() if v is not None})
        return command(**arguments, reading=reading)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _READER_OPTIONS.items()
    ]
    gathering.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    gathering.__annotations__ = {p.name: p.annotation for p in own + added}
    return gathering


def is_folder(data: str, for_tables: Sequence[Any], for_pictures: Sequence[Any] = ()) -> bool:
    """Whether `data` is a folder of pictures. Options given for the other kind are refused."""
    found = data != "-" and Path(data).is_dir()
    if found and any(each not in (None, ReadOptions()) for each in for_tables):
        raise CommandError(f"{data} is a folder of pictures. Leave out the options for tables.")
    if not found and any(for_pictures):
        raise CommandError(
            f"{data} is not a folder, and --block, --shared, --kernel and --pictures are for a "
            "folder of pictures. Pass one, or leave them out."
        )
    return found


def component_count(text: str | None) -> int | float | str | None:
    """What `-k` means: a count, a fraction (0.9 or 90%), or else the name of a rule."""
    if text is None:
        return None
    try:
        if text.endswith("%"):
            return None if float(text[:-1]) == 100 else float(text[:-1]) / 100
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        return text
