PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install -q -c constraints.txt
export DIR

.PHONY: run test test-long test-wine lint fleet bench model chaos fuzz dashboards

# With DIR, watch that tree. Without, show on sample trees what pchwatch does.
run: .venv/agent
ifdef DIR
	$(BIN)/pchwatch watch --metrics 127.0.0.1:9417 -- "$$DIR"
else
	scripts/install-tools demo
	$(BIN)/python scripts/demo.py
endif

test: .venv/dev
	scripts/install-tools test
	$(BIN)/pytest -n 4 --dist worksteal

test-long: .venv/dev
	scripts/install-tools test
	$(BIN)/pytest -n 3 --dist worksteal -m long --timeout 3600

test-wine: .venv/dev
	scripts/install-tools wine
	$(BIN)/pytest -m wine tests/commands/test_other_systems.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

fleet: .venv/dev
	scripts/install-tools fleet
	$(BIN)/python -m scripts.fleet

dashboards: .venv/dev
	$(BIN)/python -m dashboards.generate

bench: .venv/dev
	scripts/install-tools bench
	$(BIN)/python -m benchmarks $(ONLY)

model: .venv/dev
	scripts/install-tools test
	$(BIN)/python -m tests.stress.model $(HISTORIES)
	$(BIN)/python -m tests.stress.ci_model $(HISTORIES)
	$(BIN)/python -m tests.stress.object_model $(HISTORIES)
	$(BIN)/python -m tests.stress.runner_model $(HISTORIES)

chaos: .venv/dev
	scripts/install-tools test
	$(BIN)/python -m tests.stress.chaos $(COUNT)

fuzz: .venv/dev
	$(INSTALL) atheris
	$(BIN)/python -m tests.stress.fuzz $(SECONDS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/agent: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e ".[hub,dev]"
	touch $@
