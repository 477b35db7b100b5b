"""`pca` and `whiten`: fit a table, and write its scores and its model."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

from sphering.cli.applying import write_scores
from sphering.cli.data import complete_rows, read, rows_to_fit
from sphering.cli.options import (
    Components,
    Data,
    Json,
    Missing,
    OptionalOutput,
    SavedModel,
    component_count,
    reads_tables,
)
from sphering.cli.origin import Origin
from sphering.cli.paths import check_outputs, is_standard_output
from sphering.cli.summary import Summary
from sphering.core.whitening import METHODS
from sphering.diagnostics.whiteness import whiteness
from sphering.files import model_file
from sphering.files.atomic import replacing
from sphering.files.tables import ReadOptions, output_format
from sphering.model import Settings, fit


@reads_tables
def pca(
    data: Data,
    components: Components = None,
    scale: Annotated[
        bool, Option("--scale", help="Standardise the columns first, as mixed units need.")
    ] = False,
    whiten: Annotated[bool, Option("--whiten", help="Give each score a variance of 1.")] = False,
    output: OptionalOutput = None,
    model: SavedModel = None,
    as_json: Json = False,
    missing: Missing = None,
    *,
    reading: ReadOptions,
) -> None:
    """Find the principal components of a table.

    Examples:
      sphering pca iris.csv
      sphering pca iris.csv -k 2 -o scores.csv --model iris.npz
      sphering pca wine.xlsx --scale -k 0.9 -o scores.xlsx
      sphering pca genes.tsv.gz --features-in-rows -k 50 -o cells.parquet
    """
    settings = Settings(n_components=component_count(components), scale=scale, whiten=whiten)
    _fit_table(settings, data, reading, missing, output, model).show(as_json)


@reads_tables
def whiten(
    data: Data,
    method: Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(METHODS)}.")] = "zca",
    components: Components = None,
    epsilon: Annotated[
        float, Option(help="Add this to each variance, so that weak directions gain less.")
    ] = 0.0,
    output: OptionalOutput = None,
    model: SavedModel = None,
    as_json: Json = False,
    missing: Missing = None,
    *,
    reading: ReadOptions,
) -> None:
    """Make a table's columns uncorrelated, each with a variance of 1.

    Examples:
      sphering whiten data.csv -o white.csv --model model.npz
      sphering whiten survey.xlsx --method zca-cor -o white.xlsx
      sphering whiten vectors.npy --method pca -k 128 -o small.npy
    """
    settings = Settings(method, component_count(components), epsilon=epsilon)
    _fit_table(settings, data, reading, missing, output, model).show(as_json)


def _fit_table(
    settings: Settings,
    data: str,
    reading: ReadOptions,
    missing: str | None,
    output: str | None,
    model_path: Path | None,
) -> Summary:
    settings.check()
    check_outputs([data], [output, model_path])
    output_format(output or "-")
    summary = Summary()
    with read(data, reading) as table, ExitStack() as pending:
        model = fit(settings, rows_to_fit(table, missing))
        origin = Origin.of_table(table, reading.features_in_rows)
        summary.add_table(data, table)
        summary.add_model(model)
        summary.add_scree(model.spectrum)
        if settings.method:
            gap = whiteness(complete_rows(table, model.transform), model.spectrum.rank)
            summary.add("White", f"to within {gap:.2g}", whiteness=gap)
        if model_path is not None:
            # Old scores are of no use with a new model, so both are replaced or neither is.
            # A pipe has no old scores, and may be closed early on purpose.
            at_once = is_standard_output(output)
            target = model_path if at_once else pending.enter_context(replacing(model_path))
            model_file.save(model, target, origin.notes())
        if output is not None:
            write_scores(output, table, model, origin)
        summary.add_output("scores", output, table)
        summary.add_written(model=model_path)
    return summary
