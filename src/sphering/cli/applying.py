"""`transform` and `inverse`: take a table through a saved model, there or back."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from click import argument

from sphering.cli import options
from sphering.cli.data import read, shown, write_mapped
from sphering.cli.failures import CommandError
from sphering.cli.origin import Origin, load
from sphering.cli.paths import check_outputs
from sphering.cli.summary import Summary
from sphering.core.precision import Array
from sphering.files.tables import Batch, DataTable, ReadOptions, output_format
from sphering.files.tables.errors import listed, quoted
from sphering.files.tables.roles import distinct
from sphering.model import Model

_ROUND_TRIP_ERROR = 1e-12
"""The most that rounding moves a cell in a round trip, in standard deviations of its column."""

_EXACT_POWERS_OF_TEN = 22

_SCALES_APART = 10
"""Halfway, in ratio, between the same scale and a factor of 100."""


@options.command()
@options.model_file
@options.data_or_folder
@options.output(required=True)
@options.as_json
@options.reading("drop", "impute")
@options.previews
def transform(
    model_path: Path,
    data: str,
    output: str,
    as_json: bool,
    missing: str | None,
    reading: ReadOptions,
    previews: Path | None,
) -> None:
    """Score new rows with a saved model. Its columns are found by name, in any order.

    \b
    Example:
      sphering transform iris.npz new.csv -o scores.csv
    """
    if options.is_folder(data, [reading, missing], [previews]):
        from sphering.cli import images

        images.transform(model_path, data, output, previews).show(as_json)
        return
    check_outputs([model_path, data], [output])
    output_format(output)
    model, origin = load(model_path)
    if missing == "impute" and model.imputer is None:
        raise CommandError(f"{model_path} cannot impute. Fit it again with --missing impute.")
    if missing == "drop":
        model = replace(model, settings=replace(model.settings, missing="drop"), imputer=None)
    with read(data, origin.reading(reading, origin.features)) as table:
        by_position = bool(reading.columns) or not (origin.has_header and table.has_header)
        _check_columns(data, table, origin.features, by_position)
        _check_percent(data, table, model, origin)
        names = origin if origin.has_header else replace(origin, features=table.features)
        write_scores(output, table, model, names)
        _summary(data, table, model, "scores", output).show(as_json)


@options.command()
@options.model_file
@argument("scores", help="Scores, a folder of them, or - for standard input.")
@options.output(required=True)
@options.as_json
@options.reading("drop")
def inverse(
    model_path: Path,
    scores: str,
    output: str,
    as_json: bool,
    missing: str | None,
    reading: ReadOptions,
) -> None:
    """Turn scores back into the table or the images. Labels, header and units return too.

    \b
    Example:
      sphering inverse iris.npz scores.csv -o restored.csv
    """
    if options.is_folder(scores, [reading, missing]):
        from sphering.cli import images

        images.inverse(model_path, scores, output).show(as_json)
        return
    check_outputs([model_path, scores], [output])
    output_format(output)
    model, origin = load(model_path)
    names = origin.score_names(model)
    with read(scores, origin.reading(replace(reading, keep_empty_rows=True), names)) as table:
        # Scores are often renamed, so their names count only if some of them are ours.
        is_renamed = not table.has_header or set(names).isdisjoint(table.features)
        if is_renamed and table.has_header and table.features == origin.features:
            raise CommandError(
                f"{shown(scores, 'input')} has the columns of the data, not {listed(names)}. Pass "
                "the scores that were written with -o."
            )
        _check_columns(scores, table, names, is_renamed or bool(reading.columns))
        write_mapped(
            output,
            _with_own_names(table, origin.labels, names),
            lambda rows: _tidied(model.inverse_transform(rows).reshape(len(rows), -1), model),
            origin.features,
            order=origin.columns,
            header=origin.has_header,
            features_in_rows=origin.features_in_rows,
            sample_shape=origin.sample_shape,
        )
        _summary(scores, table, model, "table", output).show(as_json)


def write_scores(output: str, table: DataTable, model: Model, origin: Origin) -> None:
    """Write the scores of `table`: each in its column's place if it has one, else last."""
    order = table.columns if model.map.keeps_shape and table.features == origin.features else ()
    names, imputing = origin.score_names(model), model.imputer is not None
    shape = table.sample_shape if model.map.keeps_shape else ()
    write_mapped(
        output, table, model.transform, names, imputing=imputing, order=order, sample_shape=shape
    )


def _with_own_names(table: DataTable, labels: list[str], scores: list[str]) -> DataTable:
    """Rename the `labels` that gave way to `scores` of the same name, as PC1 becomes PC1_2."""
    own = dict(zip(distinct(labels, reserved=scores), labels, strict=True))

    def renamed(batch: Batch) -> Batch:
        return replace(batch, labels=[x.alias(own.get(x.name, x.name)) for x in batch.labels])

    return replace(table, batches=lambda: map(renamed, table.batches()))


def _check_columns(data: str, table: DataTable, needed: list[str], by_position: bool) -> None:
    """Refuse `table` unless its features are those `needed` or, `by_position`, as many."""
    if table.features == needed or (by_position and len(table.features) == len(needed)):
        return
    present = set(table.columns)
    lacking = [quoted(name) for name in needed if name not in present]
    trouble = (
        f"has {len(table.features):,} features, and the model takes {len(needed):,}"
        if by_position
        else f"lacks the model's {listed(lacking)}"
    )
    raise CommandError(
        f"{shown(data, 'input')} {trouble}. If they are there under other names, give them in "
        "the model's order with --columns; if they are in rows, add --features-in-rows."
    )


def _check_percent(data: str, table: DataTable, model: Model, origin: Origin) -> None:
    """Refuse a column that is 16% for one of the model and the table, and 16 for the other."""
    fitted, stats = set(origin.percent or ()), model.spectrum.stats
    for j, (name, own) in enumerate(zip(table.features, origin.features, strict=True)):
        place = f"{shown(data, 'input')}: Column {quoted(name)}"
        if origin.percent is None and table.percent.get(name):
            raise CommandError(
                f"{place} has % signs, and the model is from a version that read 16% as 16, not "
                "as 0.16. Fit the model again, or remove the signs to get the old scores."
            )
        if (name in table.percent) != (own in fitted):
            values = np.abs(next(table.batches()).values[:, j])
            sizes = np.fmax.reduce(values), abs(stats.mean[j]) + stats.std[j]
            fraction, plain = sizes if name in table.percent else sizes[::-1]
            if plain > _SCALES_APART * fraction > 0:
                raise CommandError(
                    f"{place} reaches {sizes[0]:.3g}, and the model's is about {sizes[1]:.3g}. "
                    "Only one of them is in percent, where 16% is 0.16. Write the column as the "
                    "model's table did, or fit the model again."
                )


def _tidied(rows: Array, model: Model) -> Array:
    """Give back 5.1 for 5.099999999999999, and 0 for 4e-16.

    A column moves to short decimals only if each of its cells is that near one by rounding alone,
    so one that was saved at full precision is left as it is.
    """
    if rows.dtype != np.float64:
        return rows
    stats = model.spectrum.stats
    with np.errstate(all="ignore"):
        slack = _ROUND_TRIP_ERROR * stats.std * stats.nonconstant + 2 * np.spacing(
            np.abs(stats.mean)
        )
        # On a grid a hundred times the slack, few cells are near a point by chance.
        steps = 10 ** np.clip(np.floor(-np.log10(100 * slack)), 0, _EXACT_POWERS_OF_TEN)
        short = np.rint(rows * steps) / steps + 0.0
        return np.where((np.abs(short - rows) <= slack).all(axis=0), short, rows)


def _summary(data: str, table: DataTable, model: Model, content: str, output: str) -> Summary:
    summary = Summary()
    summary.add_table(data, table, imputed=content == "scores" and model.imputer is not None)
    summary.add_model(model)
    summary.add_output(content, output, table)
    return summary
