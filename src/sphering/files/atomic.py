"""Write files so that a failure or a kill leaves the old ones whole."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

# Windows' ERROR_SHARING_VIOLATION.
_IN_USE = 32


class _Staged(NamedTuple):
    """A `temporary` file or folder that is to become `target`, which the user calls `given`."""

    temporary: Path
    target: Path
    given: Path

    @classmethod
    def beside(cls, given: Path, suffix: str = "") -> "_Staged":
        target = given.resolve()
        return cls(_hidden_name(target, suffix), target, given)

    def discard(self) -> None:
        shutil.rmtree(self.temporary, ignore_errors=True)
        with suppress(OSError):  # It was renamed, or never made.
            self.temporary.unlink()


_pending: ContextVar[list[_Staged] | None] = ContextVar("pending", default=None)


@contextmanager
def together() -> Iterator[None]:
    """Give all that this thread writes in the block its names at the end; on failure, none."""
    staged: list[_Staged] = []
    token = _pending.set(staged)
    try:
        yield
        _commit(staged)
    finally:
        _pending.reset(token)
        for each in staged:
            each.discard()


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
    check_replaceable(given)
    with _writing(_Staged.beside(given, given.suffix)) as (temporary, target, _):
        _create_like(temporary, target)
        yield temporary
        with temporary.open("rb+") as written:
            # Without this a power cut can leave the new name on a file that is still empty.
            os.fsync(written.fileno())


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary folder beside `path`, and give it that name on success.

    `path` must not exist, or be an empty folder.
    """
    with _writing(_Staged.beside(Path(path))) as (temporary, target, _):
        temporary.mkdir()
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary


def check_replaceable(path: Path) -> None:
    """Refuse a file that is write-protected or, on Windows, open in any program."""
    if not path.is_file():
        return
    # A rename needs only the folder's permission, and would defeat a write-protected file.
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    target = path.resolve()
    try:
        target.replace(target)  # This changes nothing, but takes the access that a rename does.
    except OSError as error:
        if getattr(error, "winerror", None) == _IN_USE:
            problem = "It is open in another program. Close it there, or choose another name"
            raise PermissionError(errno.EACCES, problem, str(path)) from None


@contextmanager
def _writing(staged: _Staged) -> Iterator[_Staged]:
    """Commit what the block writes: now, or with the others of an enclosing `together`."""
    if (pending := _pending.get()) is None:
        with together(), _writing(staged):
            yield staged
        return
    try:
        with _naming(staged):
            yield staged
        pending.append(staged)
    except BaseException:
        staged.discard()
        raise


def _commit(staged: list[_Staged]) -> None:
    """Rename every temporary file or folder, or undo the renames so far.

    Of several old files, all are moved aside first, so not even a kill leaves old beside new.
    """
    for each in staged:
        check_replaceable(each.given)
    old = [each for each in staged if len(staged) > 1 and each.target.is_file()]
    aside = [(each, each.target, _hidden_name(each.target, ".old")) for each in old]
    moves = list(aside)
    for each in staged:
        if each.temporary.is_dir() and each.target.exists():
            # It may be somebody's working folder, so it is filled and not replaced.
            moves += [(each, entry, each.target / entry.name) for entry in each.temporary.iterdir()]
        else:
            moves.append((each, each.temporary, each.target))
    started = []
    try:
        for each, source, destination in moves:
            started.append((source, destination))
            with _naming(each):
                source.replace(destination)
    except BaseException:
        # A lone file was replaced in one step or not at all, and its old content is gone if it was.
        for source, destination in reversed(started if len(moves) > 1 else []):
            with suppress(OSError):  # An old file that cannot go back keeps its hidden name.
                if not source.exists():
                    destination.replace(source)
        raise
    for _, _, hidden in aside:
        with suppress(OSError):
            hidden.unlink()


@contextmanager
def _naming(staged: _Staged) -> Iterator[None]:
    """A failed write names no file, or the temporary one. The user knows the name they gave."""
    try:
        yield
    except OSError as error:
        name = str(error.filename or staged.temporary)
        if error.errno and (name.startswith(str(staged.temporary)) or name == str(staged.target)):
            error.filename = str(staged.given)
        raise


def _hidden_name(target: Path, suffix: str) -> Path:
    return target.with_name(f".sphering-{os.urandom(6).hex()}{suffix}")


def _create_like(temporary: Path, target: Path) -> None:
    """Create `temporary` with the permissions of `target`, before anything is written to it."""
    if not target.exists():
        temporary.touch(exist_ok=False)
        return
    mode = stat.S_IMODE(target.stat().st_mode)
    temporary.touch(mode, exist_ok=False)
    temporary.chmod(mode)  # `touch` leaves out the bits in the umask.
