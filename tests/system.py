"""What a few tests need of the machine, beyond Python's packages."""

import os

import pytest


def require(present, package):
    """Skip a test whose Debian package is absent, or fail it where all should be installed."""
    if not present:
        refuse = pytest.fail if os.environ.get("SPHERING_NO_SKIPS") else pytest.skip
        refuse(f"This needs Debian's {package}.")
