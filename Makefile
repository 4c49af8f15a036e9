VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
ENVIRONMENT := .venv/python-$(VERSION)

# uv installs faster, and downloads this Python if it is missing. `make UV=` uses pip instead.
UV ?= $(shell command -v uv)
INSTALL := $(if $(UV),$(UV) pip install --compile-bytecode --python $(BIN)/python,$(BIN)/pip install)

# GPU_PYTHON names an interpreter that already has the GPU tests' dependencies.
GPU_PYTHON ?= $(BIN)/python

.PHONY: demo lint check test test-cluster test-gpu test-kills

demo: .venv/installed
	$(BIN)/bdsweep demo

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint
	$(BIN)/pytest -m "not (ray or slow or cluster or gpu)"

test: lint
	$(BIN)/pytest

# Needs root, iproute2 and SeaweedFS's `weed` on PATH.
test-cluster: .venv/installed-dev
	$(BIN)/pytest -m cluster -s

# Offline. The figures go to runs/gpu-benchmark.txt, even if a test fails. BENCHMARK adds options.
test-gpu: export HF_HUB_OFFLINE = 1
test-gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),.venv/installed-dev)
	$(GPU_PYTHON) -m pytest -m gpu; tests=$$?; \
	$(GPU_PYTHON) -m benchmarks.gpu --minutes 10 $(BENCHMARK) && exit $$tests

test-kills: .venv/installed-dev
	BDSWEEP_KILLS=20 $(BIN)/pytest -s -k survives_kills tests/sweeps/execution/test_faults.py

# An environment of another Python version is replaced.
$(ENVIRONMENT):
ifneq ($(UV),)
	$(UV) venv --clear --seed --python $(PYTHON) .venv
else
	@$(PYTHON) -V 2>/dev/null | grep -qF "Python $(VERSION)." || \
	{ echo "Install Python $(VERSION), or uv, which downloads it: Ray has no build for a later Python." >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
endif
	touch $@

.venv/installed: pyproject.toml $(ENVIRONMENT)
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml $(ENVIRONMENT)
	$(INSTALL) --editable ".[dev]"
	touch $@ .venv/installed
