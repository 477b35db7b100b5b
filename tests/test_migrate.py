import gzip
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone

import sphering
from sphering.migrate import main, migrate
from tests.old_pickles import STORED, WhitePCA

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

CONTINUED = ["pca", "unused", "factor", "subclass", "running", "running, used", "blocks"]
CONTINUED += ["running blocks", "shared", "running shared", "filter"]


@pytest.fixture
def converted(tmp_path):
    def convert(path):
        assert migrate(STORED / path, tmp_path / "new")
        return pickle.loads((tmp_path / "new").read_bytes())

    return convert


@pytest.mark.parametrize("name", [*CONTINUED, "factored", "imputing", "pipeline"])
def test_an_old_estimator_gives_its_old_results(converted, name):
    case = converted("old.joblib")[name]
    assert_allclose(case["est"].transform(case["X"]), case["Z"], atol=1e-10)
    # Products round differently on other machines, and stored matrices do not.
    if "matrix" in case:
        assert_equal(getattr(case["est"], case["matrix"][0]), case["matrix"][1])


@pytest.mark.parametrize("name", CONTINUED)
def test_partial_fit_goes_on(converted, name):
    case = converted("old.joblib")[name]
    est, X = case["est"], case["X"]
    more = np.random.default_rng(1).normal(size=X.shape)
    expected = clone(est).fit(np.concatenate([X, more])).transform(X)
    assert_allclose(est.partial_fit(more).transform(X), expected, atol=1e-9)


def test_a_subclass_keeps_its_type_and_attributes(converted):
    est = converted("old.joblib")["subclass"]["est"]
    assert (type(est), est.count) == (WhitePCA, 2)


def test_an_unfitted_estimator_keeps_its_parameters_and_output(converted):
    pca = converted("old.unfitted.pickle")
    assert pca.get_params() == sphering.PCA(2, scale=True).get_params()
    assert pca.fit_transform(np.eye(3)).columns == ["pca0", "pca1"]


def test_old_moments_merge_with_new_ones(converted):
    first, X = converted("old.moments.pickle")
    assert_allclose((first + sphering.moments(X[10:])).covariance, np.cov(X.T))


def test_protocol_0(converted):
    case = converted("old.protocol_0.pickle")
    assert_allclose(case["est"].transform(case["X"]), case["Z"], atol=1e-10)


def test_a_change_of_whiten_that_had_no_effect_still_has_none(converted):
    with pytest.warns(UserWarning, match="set back to False"):
        pca, X, Z = converted("old.changed.pickle")
    assert_allclose(pca.transform(X), Z, atol=1e-10)


def test_each_of_several_pickles_in_a_file_is_kept(tmp_path):
    parts = [(STORED / f"old.{name}.pickle").read_bytes() for name in ("unfitted", "moments")]
    (tmp_path / "old").write_bytes(b"".join(parts))
    migrate(tmp_path / "old", tmp_path / "new.gz")
    with gzip.open(tmp_path / "new.gz") as file:
        assert (pickle.load(file).n_components, pickle.load(file)[0].count) == (2, 10)
    assert joblib.load(tmp_path / "new.gz").scale


@pytest.mark.parametrize("name", ["joblib", "unfitted.pickle", "moments.pickle", "changed.pickle"])
def test_loading_an_old_file_leads_to_the_command(name):
    with pytest.raises((TypeError, ValueError), match=r"python -m sphering\.migrate OLD NEW"):
        joblib.load(STORED / f"old.{name}")


def test_the_command_converts_and_then_copies(tmp_path):
    command = [sys.executable, "-m", "sphering.migrate", STORED / "old.moments.pickle"]
    subprocess.run([*command, tmp_path / "new"], check=True, capture_output=True)
    assert joblib.load(tmp_path / "new")[0].count == 10
    assert not migrate(tmp_path / "new", tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "new").read_bytes()


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [
        (None, "new", "No such file"),
        (b"a,b\n1,2\n", "new", "cannot be converted"),
        (b"", "new", "cannot be converted (EOFError)"),
        ((STORED / "old.changed.pickle").read_bytes()[:900], "new", "cannot be converted"),
        (b"cabsent_module\nModel\n.", "new", "No module named 'absent_module'"),
        (b"csphering.sources.batches\nBatches\n.", "new", "only estimators and Moments"),
        ((STORED / "old.moments.pickle").read_bytes(), "old", "is the file to convert"),
        ((STORED / "old.moments.pickle").read_bytes(), "absent/new", "No such file"),
    ],
    ids=["absent", "text", "empty", "cut short", "unknown class", "ours", "same file", "no folder"],
)
def test_a_failure_is_one_line_and_changes_no_file(tmp_path, capsys, content, target, message):
    files = {"new": b"kept"} | ({} if content is None else {"old": content})
    for name, each in files.items():
        (tmp_path / name).write_bytes(each)
    assert main([str(tmp_path / "old"), str(tmp_path / target)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_a_model_file_is_sent_to_load(tmp_path):
    with pytest.raises(ValueError, match=r"needs no conversion: call sphering\.load"):
        migrate(STORED / "pca.npz", tmp_path / "new")
    assert isinstance(sphering.load(STORED / "pca.npz"), sphering.PCA)
