PYTHON ?= python3
PORT ?= 8501
BIN := .venv/bin
# uv installs PyTorch minutes sooner. To use your pip settings: make INSTALL=".venv/bin/pip install"
INSTALL ?= $(BIN)/uv pip install --quiet --python $(BIN)/python
# uv leaves compiling to the first import, which must then be allowed to keep its work.
export PYTHONDONTWRITEBYTECODE :=

.PHONY: run test lint tools benchmark-tools screenshots

run: .venv/.has-run
	$(BIN)/wavescope dashboard --port $(PORT)

# Files run in order, so that the long browser tests start early.
test: lint tools
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

tools: .venv/.has-test
	scripts/system-packages.sh
	$(BIN)/wavescope setup

benchmark-tools: .venv/.has-benchmarks tools

screenshots: tools
	$(BIN)/python scripts/screenshots.py

.venv/.made:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	@touch $@

.venv/.has-run: pyproject.toml | .venv/.made
	$(INSTALL) -e .
	@touch $@

.venv/.has-%: pyproject.toml | .venv/.made
	$(INSTALL) -e '.[$*]'
	@touch $@
