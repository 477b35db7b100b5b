"""AnnData: its matrix `X`, of any kind, with the names of its variables and observations."""

from dataclasses import replace
from typing import Any

from sphering.containers.base import Container, Opener
from sphering.containers.checks import is_from
from sphering.core.labels import labels_of


def open_data(data: Any, transposed: bool, open_part: Opener) -> Container:
    """Open the matrix as it would be opened alone, so that it stays sparse, stored or lazy."""
    if (matrix := data.X) is None:
        raise TypeError("X is an AnnData with no matrix. Pass X.to_df(layer), or X.obsm[key].")
    if is_from(matrix, "anndata.abc", "CSRDataset", "CSCDataset"):
        raise TypeError("X is an AnnData whose sparse matrix is in a file. Pass X.to_memory().")
    opened = open_part(matrix, transposed)
    index, features = (
        (data.var_names, data.obs_names) if transposed else (data.obs_names, data.var_names)
    )
    named = opened.described(labels_of(features.tolist()), opened.layout.precision)
    return replace(named, index=index)
