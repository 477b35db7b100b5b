import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from sklearn.datasets import load_iris

from sphering.cli.app import run


@pytest.fixture
def iris(tmp_path, monkeypatch):
    """The iris measurements, also saved with their species as iris.csv in the working folder."""
    monkeypatch.chdir(tmp_path)
    flowers = load_iris()
    names = ["sepal_length", "sepal_width", "petal_length", "petal_width"]
    table = pl.DataFrame(flowers.data, names)
    table.with_columns(species=flowers.target_names[flowers.target]).write_csv("iris.csv")
    return flowers.data


@pytest.fixture
def cli(iris, capsys, monkeypatch):
    """Run a command line in this process, and check its status. A failure must be one line."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def cli(line, status=0):
        before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
        found = run(shlex.split(line))
        out, err = capsys.readouterr()
        assert found == status, err
        if status == 2:
            assert (out, err.count("\n")) == ("", 1)
            assert "fault in sphering" not in err
            assert before == {p: p.read_bytes() for p in Path().iterdir() if p.is_file()}
        return SimpleNamespace(out=out, err=err, facts=out.startswith("{") and json.loads(out))

    return cli
