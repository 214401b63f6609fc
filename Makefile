PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
BIOME := npx --yes @biomejs/biome@2.6.13
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

.PHONY: install demo quick test test-gpu lint

install: $(READY)

$(READY): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/wslab demo

quick: $(READY)
	$(PYTEST) -m "not slow"

test: $(READY)
	$(PYTEST)

test-gpu: $(READY)
	WSLAB_TEST_GPU=1 $(PYTEST) tests/wsl_models/runtime/test_cuda.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) ci --error-on-warnings
