"""Fuzz the model reader with Atheris: python -m fuzz.models -runs=100000 -max_len=14"""

import sys

import atheris

with atheris.instrument_imports(include=["sphering.files", "sphering.model", "sphering.core"]):
    from fuzz.model_target import check_model

if __name__ == "__main__":
    atheris.Setup(sys.argv, check_model)
    atheris.Fuzz()
