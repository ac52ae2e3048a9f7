PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-ascend test-install test-torch test-triton lint soak bench clean

demo: .venv/.base
	$(BIN)/hfusion run examples/swiglu.mlir --check
	$(BIN)/hfusion run examples/swiglu.mlir --check --backend numpy
	$(BIN)/hfusion emit examples/swiglu.mlir -o out/

test: .venv/.test
	$(BIN)/pytest -q -n auto --ignore tests/ascend

# Every function, layout and project on the model. Nearly all its time goes to the C++ compiler.
test-ascend: .venv/.test
	$(BIN)/pytest -q -n auto tests/ascend

test-install:
	$(PYTHON) scripts/check_install.py

# In an environment of its own, so that `make test` stays short.
test-torch: .venv-torch/.torch .venv-torch/torch-npu/.headers
	.venv-torch/bin/pytest -q -n auto tests/torch_compile

test-triton: .venv-triton/.triton
	.venv-triton/bin/pytest -q tests/triton_ascend/test_hook.py

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_imports.py

# The random generators at length, on fresh seeds. It takes about two hours of one core.
soak: .venv/.test .venv-torch/.torch .venv-triton/.triton
	$(BIN)/python tests/soak/numpy_programs.py --backend native --count 30000
	$(BIN)/python tests/soak/numpy_programs.py --backend numpy --count 10000
	$(BIN)/python tests/soak/numpy_programs.py --backend ascendc-sim --count 600
	PYTHONPATH=tests $(BIN)/python tests/soak/operator_programs.py --count 150
	PYTHONPATH=tests $(BIN)/python tests/soak/memory_functions.py --count 300
	$(BIN)/python tests/soak/capturing_programs.py --count 1000
	.venv-torch/bin/python tests/soak/torch_chains.py --count 1500
	.venv-torch/bin/python tests/soak/torch_operators.py --count 1500
	.venv-torch/bin/python tests/soak/torch_operators.py --backend ascendc-sim --count 100
	.venv-triton/bin/python tests/soak/triton_kernels.py --count 3000
	HFUSION_TRITON=sanitize .venv-triton/bin/python tests/soak/triton_kernels.py --count 1000
	HFUSION_TRITON=ascendc-sim .venv-triton/bin/python tests/soak/triton_kernels.py --count 300

bench: .venv/.bench
	$(BIN)/python benchmarks/native.py tuned
	$(BIN)/python benchmarks/llm.py
	$(BIN)/python benchmarks/everyday.py
	$(BIN)/python benchmarks/second_start.py

clean:
	rm -rf .venv .venv-torch .venv-triton out build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv-torch/.torch: pyproject.toml
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/python -m pip install --quiet torch==2.13.0 --editable '.[test-torch]'
	@touch $@

# Only to build the printed wrapper against. Importing it needs CANN, so it stays off Python's path.
.venv-torch/torch-npu/.headers: | .venv-torch/.torch
	.venv-torch/bin/python -m pip install --quiet --no-deps --no-compile --upgrade --target $(@D) torch-npu==2.13.0
	@touch $@

# Liger-Kernel depends on upstream Triton, which would replace triton-ascend.
.venv-triton/.triton: pyproject.toml
	$(PYTHON) -m venv .venv-triton
	.venv-triton/bin/python -m pip install --quiet torch==2.13.0 --editable '.[test-triton]'
	.venv-triton/bin/python -m pip install --quiet --no-deps liger-kernel==0.8.7
	@touch $@

# Each of these stamps stands for the extra of the same name.
.venv/.test .venv/.lint .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
