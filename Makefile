PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := dev
LLAMA_SERVER ?= llama-server

.PHONY: setup demo test test-slow lint llama docs bench

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --constraint constraints.txt --editable ".[$(EXTRAS)]"
	touch $@

demo: setup
	$(BIN)/pts run --granularity all
	@echo
	$(BIN)/pts sql "select event_type, count(*) as events from events group by all order by all"
	@echo
	$(BIN)/pts report --output report.html

# Many tests wait on other processes, so four workers keep two cores busy.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 4 --dist worksteal

test-slow: setup
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m slow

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
