PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: install demo test lint wheel bench

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	touch $@

.venv/.extras: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[dicom,segformer,cluster,contrib,vtp,dev]'
	touch .venv/.core $@

install: .venv/.extras

demo: .venv/.core
	$(BIN)/cathgym demo --out demo

test: install
	$(BIN)/pytest -q

# mypy reads the packages as they are installed, all under cathgym.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed && cp -R cathgym build/typed && cp -R trackers scenarios agents build/typed/cathgym
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache cathgym

# Builds the wheel, and runs the demo from it outside the checkout. It borrows only the dependencies from .venv.
wheel: .venv/.core
	rm -rf build/lib dist && $(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	away=$$(mktemp -d) && $(BIN)/pip install --quiet --no-deps --target $$away/site dist/*.whl && cd $$away \
		&& PYTHONPATH=site:$$($(CURDIR)/$(BIN)/python -c "import site; print(site.getsitepackages()[0])") \
		$(CURDIR)/$(BIN)/python -S -m cathgym demo --episodes 1 && rm -rf $$away

bench: install
	$(BIN)/python benchmarks/speed.py
