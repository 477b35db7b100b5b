"""The objects in files/stored/old.*, which commit 598a261 pickled.

With that commit's sources on the path, `write()` makes the files again.
"""

import pickle
from pathlib import Path

import joblib
import numpy as np
from sklearn.pipeline import Pipeline

import sphering
from sphering import PCA, BlockWhitener, ConvWhitener, Whitener

STORED = Path(__file__).parent / "files" / "stored"
MATRICES = ("kernel_", "whitening_", "components_")


class WhitePCA(PCA):
    def __init__(self, count=2):
        super().__init__(count, whiten=True)
        self.count = count


def write():
    random = np.random.default_rng(0)
    table = random.normal(size=(24, 3)) @ random.normal(size=(3, 3)) + 5
    incomplete = np.where(np.eye(24, 3), np.nan, table)
    wide, images = random.normal(size=(3, 130)), random.normal(size=(12, 4, 5))
    data = {"table": table, "incomplete": incomplete, "wide": wide, "images": images}
    cases = {}
    for name, rows, method, is_used, est in [
        ("pca", "table", "fit", True, PCA(2)),
        ("unused", "table", "fit", False, Whitener("zca-cor", center=False)),
        ("factor", "table", "fit", False, Whitener("cholesky")),
        ("factored", "wide", "fit", True, Whitener()),
        ("imputing", "incomplete", "fit", True, PCA(1, missing="impute")),
        ("subclass", "table", "fit", True, WhitePCA()),
        ("running", "table", "partial_fit", False, PCA(2)),
        ("running, used", "table", "partial_fit", True, Whitener()),
        ("blocks", "images", "fit", True, BlockWhitener(2)),
        ("running blocks", "images", "partial_fit", False, BlockWhitener(2)),
        ("shared", "images", "fit", True, BlockWhitener(2, shared=True)),
        ("running shared", "images", "partial_fit", False, BlockWhitener(2, shared=True)),
        ("filter", "images", "fit", True, ConvWhitener(3)),
    ]:
        X = data[rows]
        getattr(est, method)(X)
        twin = est if is_used else pickle.loads(pickle.dumps(est))
        cases[name] = {"est": est, "X": X, "Z": twin.transform(X)}
        if is_used and name != "factored":
            matrix = next(each for each in MATRICES if hasattr(est, each))
            cases[name]["matrix"] = matrix, getattr(est, matrix)
    pipeline = Pipeline([("reduce", PCA(2)), ("whiten", Whitener())]).fit(table)
    cases["pipeline"] = {"est": pipeline, "X": table, "Z": pipeline.transform(table)}
    joblib.dump(cases, STORED / "old.joblib", compress=3)

    changed = PCA(2).fit(table).set_params(whiten=True)
    for name, protocol, value in [
        ("unfitted", 4, PCA(2, scale=True).set_output(transform="polars")),
        ("moments", 4, (sphering.moments(table[:10]), table)),
        ("changed", 4, (changed, table, changed.transform(table))),
        ("protocol_0", 0, cases["pca"]),
    ]:
        (STORED / f"old.{name}.pickle").write_bytes(pickle.dumps(value, protocol))
