"""Write a file so that a failure or a kill leaves the old one whole."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file beside `path`, and rename it over `path` on success.

    The temporary file has the target's extension, for writers that choose a format by it, and
    its permissions. A symbolic link is followed, so the link survives. A device or a named pipe
    has no old content to protect and must not be replaced, so it is yielded itself.
    """
    given = Path(path)
    if given.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(given))
    if given.exists() and not given.is_file():
        yield given
        return
    target = given.resolve()
    temporary = target.with_name(f".sphering-{os.urandom(6).hex()}{given.suffix}")
    try:
        try:
            _create_like(temporary, target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(given)) from None
        yield temporary
        with temporary.open("rb+") as written:
            # Without this a power cut can leave the new name on a file that is still empty.
            os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        _name_target(error, temporary, given)
        raise
    finally:
        with suppress(OSError):  # It was renamed, or never made.
            temporary.unlink()


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary folder beside `path`, and give it that name on success.

    `path` must not exist, or be an empty folder.
    """
    target = Path(path).resolve()
    temporary = target.with_name(f".sphering-{os.urandom(6).hex()}")
    try:
        temporary.mkdir()
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        if target.exists():
            # It may be somebody's working folder, so it is filled and not replaced.
            for entry in temporary.iterdir():
                entry.rename(target / entry.name)
        else:
            temporary.rename(target)
    except OSError as error:
        _name_target(error, temporary, Path(path))
        raise
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _name_target(error: OSError, temporary: Path, target: Path) -> None:
    """A failed write names no file, or the temporary one. The user knows the target's name."""
    if error.errno and str(error.filename or temporary).startswith(str(temporary)):
        error.filename = str(target)


def _create_like(temporary: Path, target: Path) -> None:
    """Create `temporary` with the permissions of `target`, before anything is written to it."""
    if not target.exists():
        temporary.touch(exist_ok=False)
        return
    # A rename needs only the folder's permission, and would defeat a write-protected file.
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    mode = stat.S_IMODE(target.stat().st_mode)
    temporary.touch(mode, exist_ok=False)
    temporary.chmod(mode)  # `touch` leaves out the bits in the umask.
