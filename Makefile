PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench clean

demo: .venv/.base
	$(BIN)/hfusion run examples/swiglu.mlir --check
	$(BIN)/hfusion run examples/swiglu.mlir --check --backend numpy
	$(BIN)/hfusion emit examples/swiglu.mlir -o out/

test: .venv/.test
	$(BIN)/pytest -q -n auto

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_imports.py

bench: .venv/.bench
	$(BIN)/python benchmarks/native.py tuned
	$(BIN)/python benchmarks/llm.py

clean:
	rm -rf .venv out build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

# Each of these stamps stands for the extra of the same name.
.venv/.test .venv/.lint .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
