import errno
import os
import stat

import pytest

from sphering.files.atomic import new_folder, replacing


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


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_permissions_are_kept_from_the_first_byte(tmp_path, mode):
    target = tmp_path / "out.csv"
    target.touch()
    target.chmod(mode)
    with replacing(target) as temporary:
        assert stat.S_IMODE(temporary.stat().st_mode) == mode
    assert stat.S_IMODE(target.stat().st_mode) == mode


def test_a_link_is_followed(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.write_text("old")
    link.symlink_to(real)
    with replacing(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert real.read_text() == "new"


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
