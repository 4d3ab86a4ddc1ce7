PYTHON ?= python3
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.15
BIN := .venv/bin
PARALLEL := -n auto --maxprocesses 4 --dist loadfile

# Packages are installed without bytecode. Each of the many test processes would otherwise compile them again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-oldest test-newest lint docs wheel

demo: .venv/package
	$(BIN)/widelimit demo

# Workers share compiled programs, and idle BLAS threads would spin on the other workers' cores.
test test-slow: export XDG_CACHE_HOME := $(CURDIR)/.test_cache
test test-slow: export OPENBLAS_NUM_THREADS := 1
test test-slow: export OMP_NUM_THREADS := 1

test: .venv/installed
	$(BIN)/pytest -q $(PARALLEL) -m "not slow"

test-slow: .venv/installed
	$(BIN)/pytest -q $(PARALLEL) -m slow

test-oldest: .venv/installed
	.ci/check-versions oldest $(OLDEST_PYTHON) $(PARALLEL)

test-newest: .venv/installed
	.ci/check-versions newest $(NEWEST_PYTHON) $(PARALLEL)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/mkdocs build

wheel:
	.ci/check-wheel $(PYTHON)

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/package: pyproject.toml | .venv/bin/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed: pyproject.toml | .venv/bin/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	touch $@ .venv/package
