PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := dev
LLAMA_SERVER ?= llama-server

.PHONY: setup demo test test-slow test-cuda test-trl lint llama docs bench

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --constraint constraints.txt --editable ".[$(EXTRAS)]"
	touch $@

# Two answers to one starter question. With this seed, one is right and the other slips.
demo: setup
	$(BIN)/pts run --granularity all --sample-size 1 --seed 82 --max-new-tokens 64
	@echo
	$(BIN)/pts show
	@echo
	$(BIN)/pts report --output report.html

# Many tests wait on other processes, so three workers keep two cores busy.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 3 --dist worksteal

test-slow: setup
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m slow

test-cuda: setup
	$(BIN)/python -m pytest -m cuda

# 1.13.0 is TRL's last release with a PRM trainer. Each goes in a folder of its own.
test-trl: setup
	for version in 1.13.0 1.20.0; do \
	    $(BIN)/python -m pip install --quiet --upgrade --no-deps --target build/trl-$$version \
	        trl==$$version accelerate==1.16.0 && \
	    PYTHONPATH=build/trl-$$version HF_HUB_DISABLE_TELEMETRY=1 OMP_NUM_THREADS=1 \
	        $(BIN)/python -m pytest -m trl tests/trl || exit; \
	done

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Searches through a real llama-server: `micromamba install -c conda-forge llama.cpp` gives one.
llama: setup
	$(BIN)/python -m tests.scale.llama_server $(LLAMA_SERVER)

# Rewrites the generated files that the tests check.
docs: setup
	$(BIN)/python -m tests.generated

# `make bench ONLY=sampler` runs one benchmark.
bench: setup
	$(BIN)/python -m tests.benchmarks $(ONLY)
