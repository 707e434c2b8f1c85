PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dicom,segformer,cluster,contrib,vtp,anatomy
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: install demo test lint wheel lowest bench

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	touch $@

.venv/.extras: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[$(EXTRAS),dev]'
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

# A smoke test with each dependency at its lower bound. It links to the checkout and to .venv's torch, since the oldest
# torch is a download of gigabytes.
LOWEST := build/lowest
lowest: install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	echo torch > $(LOWEST)/linked.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --only-binary :all: \
		--requirements pyproject.toml --extra $(EXTRAS) --excludes $(LOWEST)/linked.txt
	ln -s $(addprefix $(CURDIR)/.venv/lib/*/site-packages/,torch* functorch cathgym-* __editable__*) $(LOWEST)/lib/*/site-packages/
	NUMBA_CACHE_DIR=$(CURDIR)/$(LOWEST)/numba $(LOWEST)/bin/python .ci/smoke.py

bench: install
	$(BIN)/python benchmarks/speed.py
