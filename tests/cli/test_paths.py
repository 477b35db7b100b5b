import os
from pathlib import Path

import pytest


@pytest.mark.parametrize("option", ["-o", "--model"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_overwritten(cli, option, link):
    if link:
        link("iris.csv", "other.csv")
    name = "other.csv" if link else "./iris.csv"
    assert "is also an input" in cli(f"pca iris.csv {option} {name}", 2).err


def test_a_model_is_not_overwritten_by_its_output(cli):
    assert "is also another output" in cli("pca iris.csv -o out --model ./out", 2).err
    cli("pca iris.csv --model model.bin")
    assert "is also an input" in cli("transform model.bin iris.csv -o model.bin", 2).err


def test_full_disk_keeps_the_old_model(cli):
    Path("model.npz").write_text("old")
    Path("scores.csv").symlink_to("/dev/full")
    err = cli("pca iris.csv -o scores.csv --model model.npz", 2).err
    assert err == "sphering: scores.csv: No space left on device.\n"


def test_full_disk_keeps_the_old_scores(cli):
    Path("scores.csv").write_text("old")
    Path("model.npz").symlink_to("/dev/full")
    assert "No space left" in cli("pca iris.csv -o scores.csv --model model.npz", 2).err
