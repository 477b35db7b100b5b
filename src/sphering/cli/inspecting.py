"""`check` and `info`: look at a table or a model, and write nothing."""

import re
from typing import Annotated

import numpy as np
from typer import Option

from sphering.cli.data import read, rows_to_fit
from sphering.cli.options import Data, Json, Missing, ModelFile, reads_tables
from sphering.cli.origin import load
from sphering.cli.summary import Summary
from sphering.core.spectrum import Spectrum
from sphering.files.tables import ReadOptions
from sphering.model import Settings, fit

_NULL_VARIANCE = 1e-10
"""Whitening leaves only rounding in a null direction: (100 × float32's ε)² at the most."""

_COMPONENT = re.compile(r"(?:PC|pca|whitener)[0-9]+")


@reads_tables
def check(
    data: Data,
    tolerance: Annotated[
        float, Option(min=0, help="How far from 1 the variance in any direction may be.")
    ] = 1e-3,
    as_json: Json = False,
    missing: Missing = None,
    *,
    reading: ReadOptions,
) -> int:
    """Say how white a table is. The exit status is 0 if it is white, and 1 if not.

    Directions with no variance at all are counted but not judged, since whitening leaves them so.

    Examples:
      sphering check white.csv
      sphering whiten data.csv -o - | sphering check - --tolerance 1e-6
    """
    summary = Summary()
    with read(data, reading) as table:
        spectrum = fit(Settings(), rows_to_fit(table, missing)).spectrum
        rank, width = _varying(spectrum), len(table.features)
        # Only a component can be a column of pure rounding. Any other just has small units.
        if rank < width and table.has_header and not all(map(_COMPONENT.fullmatch, table.features)):
            scaled = fit(Settings(scale=True), rows_to_fit(table, missing)).spectrum
            rank = max(rank, _varying(scaled))
    gap = float(np.abs(spectrum.variances[: max(rank, 1)] - 1).max())
    is_white = gap <= tolerance
    summary.add_table(data, table)
    summary.add_spectrum(spectrum)
    summary.add("Rank", f"{rank:,} of {width:,} directions vary", rank=rank)
    verdict = "no" if not is_white else "yes" if rank == width else "yes, in those directions"
    summary.add(
        "White",
        f"{verdict}: the variance is up to {gap:.2g} away from 1, "
        f"and the tolerance is {tolerance:g}",
        whiteness=gap,
        is_white=is_white,
    )
    summary.show(as_json)
    return int(not is_white)


def _varying(spectrum: Spectrum) -> int:
    return int(np.count_nonzero(spectrum.variances > _NULL_VARIANCE))


def info(model_path: ModelFile, as_json: Json = False) -> None:
    """Describe a saved model.

    Example:
      sphering info iris.npz --json
    """
    from sphering.cli.windows import describe_file

    summary = Summary()
    if describe_file(summary, model_path):
        summary.show(as_json)
        return
    model, origin = load(model_path)
    summary.add_origin(model_path, origin)
    summary.add_model(model)
    summary.add_scree(model.spectrum)
    summary.show(as_json)
