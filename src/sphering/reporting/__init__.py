"""A fit's findings, plots and tables, as one HTML file that needs no network."""

import os
from typing import Any

from sphering.diagnostics.images import any_model, has_images
from sphering.files.atomic import replacing
from sphering.model.local import LocalModel
from sphering.reporting import images, sections
from sphering.reporting.page import render
from sphering.reporting.study import Study

# Each takes a Study, and returns a Section, or None if it has nothing to say of that fit.
SECTIONS = (
    sections.variance,
    sections.rows,
    sections.features,
    sections.losses,
    sections.outliers,
    sections.whitening,
)


def report(
    est: Any,
    X: Any,
    path: str | os.PathLike[str],
    *,
    color_by: Any = None,
    row_names: Any = None,
    title: str | None = None,
) -> None:
    """Write what a fit shows of the rows of X to `path`, as one HTML file.

    Parameters
    ----------
    est : PCA or Whitener; for images, BlockWhitener or ConvWhitener too
        Fitted, usually on X.
    X : array-like of shape (n, d), or any other rows that can be read again
    color_by : array-like of shape (n,), optional
        Labels or numbers that colour the points. A Series gives the legend its name.
    row_names : array-like of shape (n,), optional
        By default, the index of a pandas frame, or numbers counted from 0.
    title : str, optional
    """
    # Opened first, so that a path that cannot be written is refused before the work.
    with replacing(path) as temporary:
        model, made = any_model(est), []
        if isinstance(model, LocalModel) and has_images(model):
            kind, settings = images.facts(model)
            facts = [kind, *settings]
        else:
            study = Study(est, X, color_by, row_names)
            kind, facts, made = study.kind, study.facts, [make(study) for make in SECTIONS]
        found = [each for each in (images.section(model, X), *made) if each is not None]
        temporary.write_text(render(title or kind, facts, found), "utf-8")
