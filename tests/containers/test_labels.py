import datetime as dt
import enum
import pickle
import pickletools
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sphering
from sphering import PCA, Batches, BlockWhitener, Moments, Whitener
from tests.data import correlated

X = correlated(60, 4)
DAYS = pd.date_range("2024-03-30", periods=4)
LABELS = {
    "integers": pd.Index([400, 500, 600, 700], name="nm"),
    "shuffled": pd.Index([1, 0, 3, 2]),
    "floats": pd.Index([0.5, np.nan, np.inf, 0.1]),
    "mixed": pd.Index(["a", 1, None, ("b", 2.5)]),
    "days": DAYS,
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "nanoseconds": pd.to_datetime([1, 2, 3, None], unit="ns"),
    "durations": pd.to_timedelta([1, -2, 3, 10**15], unit="ns"),
    "months": pd.period_range("2024-01", periods=4, freq="M"),
    "bins": pd.interval_range(0.0, 2.0, 4),
    "standard": pd.Index([dt.date(2024, 1, 2), dt.time(6, 30), Decimal("1.10"), b"\xff"]),
    "levels": pd.MultiIndex.from_product([["u", "v"], DAYS[:2]], names=["wind", "day"]),
}
labelled = pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)


def assert_same(found, frame):
    # Times may come back in another unit, and with no frequency.
    assert_frame_equal(found, frame, check_column_type=False, check_freq=False)
    assert type(found.columns) is type(frame.columns)


@pytest.fixture(params=["fitted", "file", "pickle", "moments"])
def fit(request, tmp_path):
    def fit(estimator, frame):
        if request.param == "moments":
            return estimator.fit(pickle.loads(pickle.dumps(sphering.moments(frame))))
        estimator.partial_fit(frame)
        if request.param == "file":
            estimator.save(tmp_path / "model.npz")
            return sphering.load(tmp_path / "model.npz")
        return pickle.loads(pickle.dumps(estimator)) if request.param == "pickle" else estimator

    return fit


@labelled
def test_labels_are_checked_and_given_back(labels, fit):
    frame = pd.DataFrame(X, columns=labels)
    whitener = fit(Whitener(), frame).set_output(transform="pandas")
    scores = whitener.transform(frame)
    assert_same(scores, pd.DataFrame(Whitener().fit_transform(X), columns=labels))
    assert_same(whitener.inverse_transform(scores), frame)
    assert_same(whitener.reconstruct(X), frame)
    assert not hasattr(whitener, "feature_names_in_")
    backwards = frame.iloc[:, ::-1]
    for call in (whitener.transform, whitener.partial_fit, whitener.inverse_transform):
        with pytest.raises(ValueError, match="same order"):
            call(backwards)
    with pytest.raises(ValueError, match=r"X\[fitted_frame.columns\]"):
        whitener.transform(backwards)
    assert_same(whitener.transform(backwards[frame.columns]), scores)


@labelled
def test_pickles_name_no_class_of_a_label(labels):
    frame = pd.DataFrame(X, columns=labels)
    for fitted in (PCA().fit(frame), sphering.moments(frame)):
        words = {str(word) for _, word, _ in pickletools.genops(pickle.dumps(fitted))}
        assert not [word for word in words if word.startswith(("pandas", "sphering.core"))]


@labelled
def test_features_in_rows(labels):
    frame, pca = pd.DataFrame(X.T, index=labels), PCA(sample_axis=1).set_output(transform="pandas")
    assert_same(pca.inverse_transform(pca.fit_transform(frame)).T, frame.T)
    with pytest.raises(ValueError, match="same order"):
        pca.transform(frame.iloc[::-1])


def test_only_the_default_numbers_are_no_labels():
    backwards = pd.DataFrame(X, columns=[3, 2, 1, 0])
    assert_allclose(PCA().fit(pd.DataFrame(X)).transform(backwards), PCA().fit_transform(X))
    with pytest.raises(ValueError, match="names should match"):
        PCA().fit(backwards.rename(columns=float).iloc[:, ::-1]).transform(backwards)


def test_a_label_of_a_class_of_its_own_is_checked_and_comes_back_as_text(fit):
    frame = pd.DataFrame(X, columns=list(enum.Enum("Band", "red green blue infrared")))
    pca = fit(PCA(), frame).set_output(transform="pandas")
    assert pca.reconstruct(frame).columns[0] == "Band.red"
    with pytest.raises(ValueError, match="same order"):
        pca.transform(frame.iloc[:, ::-1])


def test_a_label_matches_its_text():
    frame = pd.DataFrame(X, columns=LABELS["integers"])
    whitener = Whitener().set_output(transform="polars").fit(frame)
    assert whitener.transform(frame).columns == ["400", "500", "600", "700"]
    assert_allclose(whitener.inverse_transform(whitener.transform(frame)), X)
    assert_allclose(Whitener().fit(frame.rename(columns=str)).reconstruct(frame), X)


def test_names_in_a_pipeline_are_text():
    frame = pd.DataFrame(X, columns=LABELS["integers"])
    steps = make_pipeline(Whitener(), StandardScaler()).set_output(transform="pandas").fit(frame)
    assert steps.get_feature_names_out().tolist() == ["400", "500", "600", "700"]
    assert steps[0].get_feature_names_out([*"abcd"]).tolist() == [*"abcd"]


def test_parts_keep_their_labels():
    frame = pd.DataFrame(X, columns=LABELS["integers"])
    with pytest.raises(ValueError, match="same order"):
        PCA().fit(Batches([frame, frame.iloc[:, ::-1]]))
    pca = PCA().set_output(transform="pandas").fit(dd.from_pandas(frame, 3))
    for parts in (dd.from_pandas(frame, 2), da.from_array(X, 20)):
        assert_same(pca.reconstruct(parts).compute(), frame)


@pytest.mark.parametrize("shared", [False, True])
def test_numbers_in_groups_are_positions(shared):
    frame = pd.DataFrame(X, columns=[1, 2, 3, 0])
    blocks = BlockWhitener([[0, 1], [2, 3]], shared=shared).set_output(transform="pandas")
    expected = blocks.fit_transform(X).set_axis(frame.columns, axis=1)
    assert_same(pickle.loads(pickle.dumps(blocks.fit(frame))).transform(frame), expected)


def test_a_covariance_keeps_its_labels():
    frame = pd.DataFrame(X, columns=LABELS["integers"])
    pca = PCA().fit(Moments.from_covariance(frame.cov(), frame.mean(), 60))
    with pytest.raises(ValueError, match="same order"):
        pca.transform(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="the same labels, in one order"):
        Moments.from_covariance(frame.cov(), frame.mean().iloc[::-1], 60)


def test_diagnostics_name_the_columns_by_their_labels(tmp_path):
    frame = pd.DataFrame(X, columns=DAYS)
    sphering.report(PCA(2).fit(frame), frame, tmp_path / "report.html")
    assert "2024-03-30" in (tmp_path / "report.html").read_text(encoding="utf-8")
