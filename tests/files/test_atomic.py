import errno
import os
import stat
from pathlib import Path

import pytest

from sphering.files.atomic import new_folder, replacing, together
from tests.system import needs_links, needs_posix


def test_target_changes_only_when_the_writing_is_done(tmp_path):
    target = tmp_path / "out.csv"
    target.write_text("old")
    with replacing(target) as temporary:
        temporary.write_text("new")
        assert (temporary.parent, temporary.suffix) == (tmp_path, ".csv")
        assert target.read_text() == "old"
    assert target.read_text() == "new"
    assert list(tmp_path.iterdir()) == [target]


def test_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "out.csv"
    target.write_text("old")

    def interrupted():
        with replacing(target) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


@needs_posix("permissions for owner, group and others")
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_permissions_are_kept_from_the_first_byte(tmp_path, mode):
    target = tmp_path / "out.csv"
    target.touch()
    target.chmod(mode)
    with replacing(target) as temporary:
        assert stat.S_IMODE(temporary.stat().st_mode) == mode
    assert stat.S_IMODE(target.stat().st_mode) == mode


@needs_links
def test_a_link_is_followed(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.write_text("old")
    link.symlink_to(real)
    with replacing(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert real.read_text() == "new"


@needs_posix("named pipes among its files")
def test_a_named_pipe_is_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with replacing(pipe) as written:
        assert written == pipe
    assert pipe.is_fifo()


@pytest.mark.parametrize(
    ("name", "error"), [("absent/out.csv", FileNotFoundError), (".", IsADirectoryError)]
)
def test_errors_name_the_target(tmp_path, name, error):
    with pytest.raises(error) as caught, replacing(tmp_path / name):
        pass
    assert caught.value.filename == str(tmp_path / name)


@pytest.mark.parametrize("writer", [replacing, new_folder])
def test_a_failed_write_names_the_target(tmp_path, writer):
    with pytest.raises(OSError, match=r"full.*result'"), writer(tmp_path / "result"):
        raise OSError(errno.ENOSPC, "The disk is full")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def outputs(tmp_path):
    """Two old files and an empty folder, and a function that lists all that is in the folder."""
    for name in ("model", "scores"):
        (tmp_path / name).write_text("old")
    (tmp_path / "empty").mkdir()
    return lambda: {
        path.relative_to(tmp_path).as_posix(): path.is_file() and path.read_text()
        for path in tmp_path.rglob("*")
    }


def write_all(folder):
    with together():
        for name in ("model", "report", "scores"):
            with replacing(folder / name) as temporary:
                temporary.write_text("new")
        for name in ("empty", "fresh"):
            with new_folder(folder / name) as temporary:
                (temporary / "image").write_text("new")
        assert (folder / "model").read_text() == "old"


def test_files_and_folders_get_their_names_together(tmp_path, outputs):
    write_all(tmp_path)
    new = dict.fromkeys(["model", "report", "scores", "empty/image", "fresh/image"], "new")
    assert outputs() == new | {"empty": False, "fresh": False}


@pytest.mark.parametrize("failing", range(7))
@pytest.mark.parametrize("interrupted", [False, True])
def test_any_rename_that_fails_undoes_the_others(
    tmp_path, outputs, monkeypatch, failing, interrupted
):
    before, replace, seen = outputs(), Path.replace, []

    def unreliable(source, destination):
        if source != destination:
            now = outputs()
            seen.append({now.get("model"), now.get("scores")})
            if len(seen) == failing + 1:
                if interrupted:
                    replace(source, destination)
                    raise KeyboardInterrupt
                raise PermissionError(errno.EACCES, "Access is denied", str(source))
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", unreliable)
    with pytest.raises(KeyboardInterrupt if interrupted else PermissionError) as caught:
        write_all(tmp_path)
    assert outputs() == before
    assert not any({"old", "new"} <= each for each in seen)
    assert interrupted or not Path(caught.value.filename).name.startswith(".sphering")
