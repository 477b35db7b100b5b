# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dask,faiss,numba,onnx,torch

.PHONY: demo test lint bench

demo: .venv/.base
	$(BIN)/python examples/iris.py

test: .venv/.test
	$(BIN)/pytest -q -n auto

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make bench ROWS="1 9"` runs some rows alone.
bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ROWS)

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q 'pip>=25.1'
	$(BIN)/pip install -q -e .
	touch $@

.venv/.test: .venv/.base
	$(BIN)/pip install -q -e '.[$(EXTRAS)]' --group test --group lint
	touch $@

.venv/.bench: .venv/.test
	$(BIN)/pip install -q --group bench
	touch $@
