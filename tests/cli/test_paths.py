import errno
import gc
import io
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from sphering.cli import fitting
from sphering.cli.paths import is_standard_output
from sphering.files.tables import open_table
from tests.system import needs_full_device, needs_links


@pytest.mark.parametrize("option", ["-o", "--model"])
@pytest.mark.parametrize("link", [None, pytest.param(os.symlink, marks=needs_links), os.link])
def test_an_input_is_never_overwritten(cli, option, link):
    if link:
        link("iris.csv", "other.csv")
    name = "other.csv" if link else "./iris.csv"
    assert "is also an input" in cli(f"pca iris.csv {option} {name}", 2).err


def test_a_model_is_not_overwritten_by_its_output(cli):
    assert "is also another output" in cli("pca iris.csv -o out --model ./out", 2).err
    cli("pca iris.csv --model model.bin")
    assert "is also an input" in cli("transform model.bin iris.csv -o model.bin", 2).err


@needs_full_device
def test_full_disk_keeps_the_old_model(cli):
    Path("model.npz").write_text("old")
    Path("scores.csv").symlink_to("/dev/full")
    err = cli("pca iris.csv -o scores.csv --model model.npz", 2).err
    assert err == "sphering: scores.csv: No space left on device.\n"


@needs_full_device
def test_full_disk_keeps_the_old_scores(cli):
    Path("scores.csv").write_text("old")
    Path("model.npz").symlink_to("/dev/full")
    assert "No space left" in cli("pca iris.csv -o scores.csv --model model.npz", 2).err


@contextmanager
def held_open(name):
    """Open a file as another program might. Other systems are made to refuse as Windows does."""
    replace, held = Path.replace, Path(name).resolve()

    def refusing(source, destination):
        if held in (source, destination):
            error = PermissionError(errno.EACCES, "The file is in use", str(source))
            error.winerror = 32 if source == held else 5
            raise error
        return replace(source, destination)

    with held.open("rb"), pytest.MonkeyPatch.context() as patch:
        if os.name != "nt":
            patch.setattr(Path, "replace", refusing)
        yield


OUTPUTS = ["scores.csv", "model.npz"]
FIT = "pca iris.csv -o scores.csv --model model.npz"
IN_USE = "It is open in another program. Close it there, or choose another name."


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_that_is_open_elsewhere_is_found_before_the_work(cli, name):
    cli(f"{FIT} -k 1")
    with held_open(name), pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "read", lambda *_: pytest.fail("The input was read."))
        assert cli(FIT, 2).err == f"sphering: {name}: {IN_USE}\n"
    cli(FIT)
    assert "PC4" in pl.read_csv("scores.csv").columns


@pytest.mark.parametrize("name", OUTPUTS)
def test_one_that_is_opened_during_the_work_keeps_the_other_too(cli, monkeypatch, name):
    cli(f"{FIT} -k 1")
    write_scores, holding = fitting.write_scores, held_open(name)
    monkeypatch.setattr(
        fitting, "write_scores", lambda *given: (write_scores(*given), holding.__enter__())
    )
    try:
        assert cli(FIT, 2).err == f"sphering: {name}: {IN_USE}\n"
    finally:
        holding.__exit__(None, None, None)


def test_a_drive_whose_files_all_have_the_number_0(cli, monkeypatch):
    def unnumbered(status):
        return lambda *given, **options: os.stat_result(
            ((found := status(*given, **options)).st_mode, 0, 0, *found[3:])
        )

    cli(FIT)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", unnumbered(Path.stat))
        patch.setattr(os, "fstat", unnumbered(os.fstat))
        assert not is_standard_output("scores.csv")
        cli(FIT)
        assert "is also an input" in cli("pca iris.csv -o ./iris.csv", 2).err
        assert "is also another output" in cli("pca iris.csv -o model.npz --model model.npz", 2).err


@pytest.mark.parametrize("form", ["npy", "arrow", "parquet", "csv"])
@pytest.mark.parametrize(("options", "status"), [("-o out.csv", 0), ("-k 9", 2)])
def test_no_copy_of_standard_input_is_left(cli, iris, monkeypatch, form, options, status):
    piped, frame = io.BytesIO(), pl.DataFrame(iris)
    writers = {"arrow": frame.write_ipc, "parquet": frame.write_parquet, "csv": frame.write_csv}
    writers.get(form, lambda file: np.save(file, iris))(piped)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.getvalue())))
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("temporary").resolve()))
    cli(f"pca - {options}", status)
    gc.collect()
    assert not list(Path("temporary").iterdir())


def test_a_piped_array_is_mapped_from_a_file_that_needs_no_removing(iris, monkeypatch):
    np.save(piped := io.BytesIO(), np.asfortranarray(iris))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.getvalue())))
    monkeypatch.setattr(tempfile, "TemporaryDirectory", None)
    with open_table("-") as table:
        mapped = table.whole()
    assert not mapped.flags.owndata
    assert np.array_equal(mapped, iris)
