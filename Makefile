# Needs only make and Python 3.11 or later.
PORT ?= 8000
VENV ?= .venv
BIN := $(VENV)/bin

# The first Python on the path that is new enough. Choose another with `make PYTHON=...`.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)

# The newest CUDA that the driver runs, of those that CuPy is built for.
CUDA_MAJOR ?= $(if $(shell nvidia-smi 2>/dev/null | grep 'CUDA Version: *12'),12,13)
GPU_VENV = $(VENV)/cuda$(CUDA_MAJOR)

# Between them, these tests reach every dependency.
LOWEST := $(abspath $(VENV))/lowest
LOWEST_TESTS ?= tests/contract tests/graph/formats tests/migrations tests/runtime/kernels \
	$(addprefix tests/graph/onnx/test_,conversion.py files.py reference.py) \
	$(addprefix tests/api/test_,bodies.py metrics.py routes.py) \
	tests/cli/test_engine.py tests/client/test_connection.py tests/store/webhooks/test_guard.py \
	tests/service/test_jobs.py tests/service/test_s3.py

PIP := $(BIN)/python -m pip --disable-pip-version-check
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
SOLVERS := $(shell find app/lowtide/solvers -name '*.py')

.PHONY: help install run test quick gpu lowest lint lock migration benchmarks
.DELETE_ON_ERROR:

help: ## List the targets.
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-10s %s\n", $$1, $$2}' Makefile

install: $(VENV)/.compiled ## Set up .venv, with the command at .venv/bin/lowtide.

run: install ## Start the service (PORT=8000), and try it on a small transformer.
	@exec $(BIN)/python examples/first_run.py --port $(PORT)

test: lint $(VENV)/.trainer ## Run lint, types and every test.
	$(PYTEST)

quick: lint $(VENV)/.trainer ## The same, without the slow tests.
	$(PYTEST) -m "not slow"

gpu: ## Check the executor and training on a GPU (GPU_PYTHON= for an environment of your own).
	@nvidia-smi --list-gpus 2>/dev/null | grep -q '^GPU' || { echo "make gpu needs an NVIDIA GPU" \
		"and its driver, and nvidia-smi finds none. Nothing was checked." >&2; exit 1; }
	@test -n "$(GPU_PYTHON)" || $(MAKE) --no-print-directory $(GPU_VENV)/.installed
	PYTHONPATH=$(CURDIR)/app:$(CURDIR)/workers:$(CURDIR)/migrations \
		$(or $(GPU_PYTHON),$(GPU_VENV)/bin/python) -m tests.gpu

# numba keeps one version's code in a folder, so sharing it with .venv would recompile both.
lowest: export NUMBA_CACHE_DIR = $(LOWEST)/numba
lowest: | $(BIN)/uv ## Test the oldest versions that pyproject.toml allows.
	$(BIN)/uv venv --quiet --allow-existing --python 3.11 $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --reinstall --exact \
		--editable '.[onnxruntime]'
	$(LOWEST)/bin/python examples/transformer.py $(LOWEST)/model.onnx
	for memory in activations process; do LOWTIDE_STRICT=1 $(LOWEST)/bin/lowtide optimize \
		$(LOWEST)/model.onnx -o $(LOWEST)/$$memory --memory $$memory --budget 25% --no-cache || exit; done
	$(BIN)/uv pip install --quiet --python $(LOWEST) hypothesis pytest $$(grep ^onnxruntime== requirements.lock)
	$(LOWEST)/bin/pytest --quiet $(LOWEST_TESTS)

lint: install $(VENV)/.torch ## Check style, types and the direction of imports.
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: install $(VENV)/.bench ## Regenerate docs/benchmarks.md (SUITES=, ROWS=, MODELS=, GRAPHS=).
	set -f; $(BIN)/python -m benchmarks $(SUITES) $(if $(ROWS),--rows $(ROWS)) \
		$(if $(MODELS),--models "$(MODELS)") $(if $(GRAPHS),--graphs "$(GRAPHS)")

lock: | $(BIN)/uv ## Pin pyproject.toml's dependencies in requirements.lock.
	$(BIN)/uv pip compile pyproject.toml --extra dev --extra onnxruntime --universal \
		--python-version 3.11 --no-header --no-annotate --quiet --output-file requirements.lock

migration: install ## Draft a migration for changed tables (NAME="Add a priority").
	$(BIN)/python -m lowtide_migrations.drafting "$(or $(NAME),$(error Give NAME="what it does"))"
	$(BIN)/ruff format --quiet migrations

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "lowtide needs Python 3.11 or later on the path." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/pip
	$(PIP) install --quiet uv

# An environment apart, since .venv may have PyTorch's CPU build. The default build needs CUDA 13.
$(VENV)/cuda%/.installed: pyproject.toml requirements.lock | $(BIN)/uv
	@echo "Installing CuPy and PyTorch for CUDA $*, which are several gigabytes."
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) $(if $(filter 12,$*),--torch-backend auto) \
		--constraint requirements.lock --editable '.[cuda$*,dev,onnxruntime]' \
		torch==2.13.0 transformers==5.27.1
	@touch $@

# The locked onnxruntime has no wheels for Intel Macs or macOS 13, which get the last one that has.
$(VENV)/.dependencies: requirements.lock | $(BIN)/pip
	@echo "Installing the dependencies. The first time takes a minute or two."
	sed '$(if $(filter Darwin,$(shell uname)),s/^onnxruntime==/onnxruntime<=/)' $< > $(VENV)/locked.txt
	$(PIP) install --quiet --requirement $(VENV)/locked.txt
	@touch $@

# Not in requirements.lock: only the checks need it, and some builds take gigabytes. A build of this
# version that is already installed, such as the CPU one, is kept.
$(VENV)/.torch: | $(VENV)/.dependencies
	@echo "Installing PyTorch, to check lowtide.torch."
	$(PIP) install --quiet torch==2.13.0
	@touch $@

# Not in requirements.lock either: accelerate would bring its own choice of PyTorch.
$(VENV)/.trainer: requirements.lock | $(VENV)/.torch
	@echo "Installing the Hugging Face Trainer, to check lowtide.torch in it."
	$(PIP) install --quiet --constraint requirements.lock transformers==5.27.1 accelerate==1.16.0
	@touch $@

$(VENV)/.installed: pyproject.toml $(VENV)/.dependencies
	$(PIP) install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

# The peers and the exporters. The constraint keeps them from moving a pinned version.
$(VENV)/.bench: $(VENV)/.installed | $(VENV)/.torch
	@echo "Installing what the benchmarks need."
	$(PIP) install --quiet --constraint requirements.lock --no-build-isolation --editable '.[bench]'
	@touch $@

$(VENV)/.compiled: $(SOLVERS) $(VENV)/.installed
	@echo "Compiling the solvers."
	$(BIN)/python -m lowtide.pipeline.warm
	@touch $@
