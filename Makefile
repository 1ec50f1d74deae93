PYTHON ?= python3
PORT ?= 8501
BIN := .venv/bin
PINS := .venv/pins.txt
# uv installs PyTorch minutes sooner. To use your pip settings: make INSTALL=".venv/bin/pip install"
INSTALL ?= $(BIN)/uv pip install --quiet --python $(BIN)/python --build-constraint $(PINS)
GPU_PYTHON ?= 3.12
GPU_WHEELS := duckdb moocore cffi pycparser platformdirs beautifulsoup4 soupsieve
OLDEST := .venv/oldest
VLLM := .venv/vllm
# uv leaves compiling to the first import, which must then be allowed to keep its work.
export PYTHONDONTWRITEBYTECODE :=

.PHONY: run test test-oldest test-vllm gpu-check gpu-wheels lint tools requirements benchmark-tools screenshots

run: .venv/.has-run
	$(BIN)/wavescope dashboard --port $(PORT)

# Files run in order, so that the long browser tests start early. Some tests build a wheel with pip.
test: lint tools
	PIP_CONSTRAINT=$(abspath $(PINS)) $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# Every lower bound of pyproject.toml at once. The browser tests are left to `make test`.
test-oldest: $(OLDEST)/.has-test tools
	$(OLDEST)/bin/pytest -n 2 --dist loadfile --ignore tests/browser

# A GPU image's own Python is used as it is, with what it lacks from wheels/. See docs/gpu.md.
gpu-check:
	@if [ ! -e .venv/.has-test ] && $(PYTHON) -c 'import importlib.util as i, sys; sys.exit(not i.find_spec("torch"))'; \
	then $(PYTHON) scripts/gpu_check $(ARGS); \
	else $(MAKE) --silent .venv/.has-test && $(BIN)/python scripts/gpu_check $(ARGS); fi

gpu-wheels: $(PINS)
	$(PYTHON) -m pip download --quiet --no-deps --only-binary :all: --python-version $(GPU_PYTHON) \
		--constraint $(PINS) --dest wheels $(GPU_WHEELS)

# vLLM's own kernel, with no GPU. vLLM pins its own PyTorch, so it gets an environment to itself.
test-vllm: $(VLLM)/.has-test
	$(VLLM)/bin/pytest tests/vllm

lint: .venv/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

tools: .venv/.has-test
	scripts/system-packages.sh
	$(BIN)/wavescope setup --fpga

# Keeps the pins that still fit. To move to the newest releases: make requirements UPGRADE=--upgrade
requirements: $(PINS) | .venv/.made
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group build --output-file $(PINS) $(UPGRADE) \
		--universal --python-version 3.11 --fork-strategy fewest --no-header --no-annotate
	{ echo "# The exact versions that make installs. Written by 'make requirements'."; cat $(PINS); echo .; } \
		> requirements.txt

benchmark-tools: .venv/.has-benchmarks tools

screenshots: tools
	$(BIN)/python scripts/screenshots.py

$(PINS): requirements.txt
	@mkdir -p .venv
	@sed '/^\.$$/d' $< > $@

.venv/.made: | $(PINS)
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint $(PINS) uv
	@touch $@

.venv/.has-run: pyproject.toml $(PINS) | .venv/.made
	$(INSTALL) --constraint $(PINS) -e .
	@touch $@

.venv/.has-%: pyproject.toml $(PINS) | .venv/.made
	$(INSTALL) --constraint $(PINS) -e '.[$*]'
	@touch $@

$(OLDEST)/.has-test: pyproject.toml | .venv/.made
	$(PYTHON) -m venv --clear $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST)/bin/python --resolution lowest-direct -e '.[test]'
	@touch $@

$(VLLM)/.has-test: pyproject.toml | .venv/.made
	$(PYTHON) -m venv --clear $(VLLM)
	$(BIN)/uv pip install --quiet --python $(VLLM)/bin/python -e . vllm==0.36.0 pytest
	@touch $@
