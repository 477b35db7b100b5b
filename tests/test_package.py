import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import sphering


def loaded_by(code):
    script = f"{code}; import sys; print(*{{name.split('.')[0] for name in sys.modules}})"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_the_package_loads_no_dependency():
    assert not loaded_by("import sphering") & {"numpy", "scipy", "sklearn"}


def test_a_small_fit_needs_only_numpy():
    code = "from sphering.model import *; fit(Settings(), [[1, 2], [3, 5]]).transform([[0, 0]])"
    assert not loaded_by(code) & {"scipy", "sklearn", "pandas", "rich", "psutil", "narwhals"}


def test_the_command_line_does_not_load_narwhals(tmp_path):
    (table := tmp_path / "rows.csv").write_text("a,b\n1,2\n3,5\n4,4\n")
    arguments = ["pca", str(table), "-o", str(tmp_path / "scores.csv")]
    assert "narwhals" not in loaded_by(f"from sphering.cli.app import run; run({arguments})")
    assert (tmp_path / "scores.csv").exists()


def test_every_public_name_exists():
    assert all(hasattr(sphering, name) for name in sphering.__all__)
    with pytest.raises(AttributeError, match="Pca"):
        sphering.Pca  # noqa: B018


def test_no_two_classes_share_a_name():
    texts = (path.read_text("utf-8") for path in Path(sphering.__file__).parent.rglob("*.py"))
    names = Counter(name for text in texts for name in re.findall(r"^class (\w+)", text, re.M))
    assert "PCA" in names
    assert [name for name, count in names.items() if count > 1] == []
