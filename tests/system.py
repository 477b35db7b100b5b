"""What a few tests need of the machine, beyond Python's packages."""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest


def _makes_links():
    with tempfile.TemporaryDirectory() as folder, suppress(OSError):
        Path(folder, "link").symlink_to(folder)
        return Path(folder, "link").is_symlink()
    return False


needs_links = pytest.mark.skipif(
    not _makes_links(), reason="Wine makes no symbolic links, nor Windows without the privilege."
)
needs_full_device = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has /dev/full.")


def needs_posix(feature):
    """Mark a test of something that Windows does not have."""
    return pytest.mark.skipif(os.name != "posix", reason=f"Windows has no {feature}.")


def require(present, package):
    """Skip a test whose Debian package is absent, or fail it where all should be installed."""
    if not present:
        refuse = pytest.fail if os.environ.get("SPHERING_NO_SKIPS") else pytest.skip
        refuse(f"This needs Debian's {package}.")
