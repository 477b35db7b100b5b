# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dask,faiss,numba,onnx,torch

.PHONY: demo test lint bench pictures

demo: DEMO := build/demo
demo: .venv/.base
	mkdir -p $(DEMO)
	$(BIN)/python examples/iris_csv.py $(DEMO)/iris.csv
	$(BIN)/sphering pca $(DEMO)/iris.csv -k 2 --whiten -o $(DEMO)/scores.csv --model $(DEMO)/iris.npz \
		--report $(DEMO)/report.html --color-by species
	$(BIN)/sphering check $(DEMO)/scores.csv
	$(BIN)/sphering inverse $(DEMO)/iris.npz $(DEMO)/scores.csv -o $(DEMO)/restored.csv
	head -n 3 $(DEMO)/iris.csv $(DEMO)/scores.csv $(DEMO)/restored.csv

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

pictures: .venv/.test
	$(BIN)/python docs/images/draw.py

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
