PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test lint bench torture bytecode

demo: .venv/.run
	@$(BIN)/fob-worker lines run IN

test: .venv/.dev bytecode
	$(BIN)/pytest -n 3 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench bytecode
	$(BIN)/python -m benchmarks $(ARGS)

torture: .venv/.dev bytecode
	$(BIN)/python -m tests.torture $(ARGS)

# As an install would. Under PYTHONDONTWRITEBYTECODE, each of thousands of processes would compile fob anew.
bytecode: | $(BIN)/python
	@$(BIN)/python -m compileall -q lib_worker fob_orc fob_worker

$(BIN)/python:
	@$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	@$(PIP) -e . && touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e '.[$*]' && touch $@ .venv/.run
