PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# uv finds or downloads the interpreter that .python-version names. PYTHON, of any version, only installs uv.
UV = .uv/bin/uv
export UV_HTTP_TIMEOUT ?= 180

.PHONY: sweep test test-slow lint bench gpu-check install

sweep: install
	$(BIN)/python sweep.py ablation=reference_interval $(ARGS)

test: install
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal -m 'not slow' $(ARGS)

test-slow: install
	$(BIN)/python -m pytest -n auto --maxprocesses 2 --dist worksteal -m slow $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

gpu-check: install
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt .python-version | $(UV)
	$(BIN)/python --version 2> /dev/null | grep -q "^Python $$(cat .python-version)\." || $(UV) venv --quiet --seed --clear $(VENV)
	$(UV) pip install --python $(BIN)/python --compile-bytecode --constraints constraints.txt --editable '.[dev]' --group transforms
	touch $@

# Outside the checkout, because pyenv would apply .python-version to PYTHON and fail where it lacks that version.
$(UV):
	cd / && $(PYTHON) -m venv '$(CURDIR)/.uv'
	.uv/bin/python -m pip install --quiet --constraint constraints.txt uv
