# Needs only Python 3.11 to 3.14. `make PYTHON=python3.12 setup` picks another.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

# Set-up writes no bytecode, so without this every process would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup report test lint lab bench corpus

setup: $(READY)

# Bytecode is written on first import instead, which halves the time of a cold set-up.
$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "offloadlab needs Python 3.11 to 3.14")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile -r requirements.txt
	@touch $@

report: $(READY)
	$(BIN)/offloadlab check --report build/report.html --json build/result.json

test: $(READY)
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: $(READY)
	$(BIN)/offloadlab lab

corpus: $(READY)
	$(BIN)/python -m tests.support.corpus

bench: $(READY)
	@set -e; for script in tests/benchmarks/bench_*.py; do \
		echo "== $$script"; OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.benchmarks.$$(basename $$script .py); \
	done
