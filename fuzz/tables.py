"""Fuzz the table reader with Atheris: python -m fuzz.tables -runs=100000 -max_len=512"""

import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sphering.files.tables"]):
    from fuzz.table_target import SEEDS, check_table


def run(data: bytes) -> None:
    check_table(data)


if __name__ == "__main__":
    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as corpus:
        for index, seed in enumerate(SEEDS):
            Path(corpus, str(index)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], run)
        atheris.Fuzz()
