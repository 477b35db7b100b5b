import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sphering import PCA, Whitener, export
from sphering.export import onnx_graph
from tests.data import assert_restored, correlated, exact
from tests.export.agreement import assert_rows, assert_scores


def runner(estimator, folder, **options):
    path = folder / "map.onnx"
    export.to_onnx(estimator, path, **options)
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    given, result = "ZX" if options.get("inverse") else "XZ"
    return lambda rows: session.run([result], {given: rows})[0]


def test_both_directions_agree_for_any_number_of_rows(fitted, tmp_path):
    estimator, X = fitted
    Z = estimator.transform(X)
    there, back = runner(estimator, tmp_path), runner(estimator, tmp_path, inverse=True)
    assert_scores(there(X), estimator, X)
    assert_rows(back(Z), estimator, Z)
    for count in (0, 1, len(X)):
        assert (there(X[:count]).shape, back(Z[:count]).shape) == (Z[:count].shape, X[:count].shape)


def test_float64_keeps_nine_decades(tmp_path):
    X = exact(1000, 1, 1e-3, 1e-6, 1e-9)
    whitener = Whitener().fit(X)
    Z = runner(whitener, tmp_path, dtype="float64")(X)
    assert_allclose(Z, whitener.transform(X), atol=1e-6)
    assert_restored(runner(whitener, tmp_path, dtype="float64", inverse=True)(Z), X)
    with pytest.raises(ValueError, match="Pass 'float32' or 'float64'"):
        export.to_onnx(whitener, tmp_path / "map.onnx", dtype="float16")


def test_a_factored_map_stays_factored(tmp_path):
    export.to_onnx(Whitener().fit(correlated(20, 2000)), tmp_path / "map.onnx")
    assert (tmp_path / "map.onnx").stat().st_size < 1.2 * 4 * 20 * 2000


def test_the_columns_names_are_recorded(tmp_path):
    names = ["größe", 'a,"b"']
    export.to_onnx(PCA().fit(pd.DataFrame(correlated(9, 2), columns=names)), tmp_path / "map.onnx")
    (entry,) = onnx.load(tmp_path / "map.onnx").metadata_props
    assert (entry.key, json.loads(entry.value)) == ("feature_names", names)


def test_a_map_too_large_for_a_file_leaves_the_old_one(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_graph, "_MOST_BYTES", 1000)
    X, path = correlated(50, 20), tmp_path / "map.onnx"
    path.write_text("old")
    with pytest.raises(ValueError, match=r"holds 2 GB. Fit with a smaller n_components"):
        export.to_onnx(PCA().fit(X), path)
    assert path.read_text() == "old"
    assert runner(PCA(2).fit(X), tmp_path)(X.astype(np.float32)).shape == (50, 2)


def test_the_default_type_holds_the_data(tmp_path):
    times = 1.7e9 + np.random.default_rng(0).uniform(0, 600, 300)
    X = np.column_stack([times, correlated(300, 2)])
    whitener = Whitener().fit(X)
    assert_allclose(runner(whitener, tmp_path)(X), whitener.transform(X), atol=1e-6)
    assert_allclose(runner(whitener, tmp_path, inverse=True)(whitener.transform(X)), X)
    plain = X[:, 1:]
    assert runner(Whitener().fit(plain), tmp_path)(plain.astype(np.float32)).dtype == np.float32
