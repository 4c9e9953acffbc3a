PYTHON ?= python3
BIN := .venv/bin
CORTEX_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/cortex-supervisor/cortex
export CORTEX_CACHE

.PHONY: bench demo test test-slow lint cortex chaos test-systemd check-packaging check-versions

demo: .venv/ready
	PATH="$(CURDIR)/$(BIN):$(CORTEX_CACHE)/0.9.1/bin:$$PATH" cortex-supervisor demo

# Compiled first, because the tests start the daemon some hundreds of times.
test: .venv/ready
	$(BIN)/python -m compileall -q supervisor
	$(BIN)/pytest -q -n 4 --dist worksteal -m "not slow"

test-slow: .venv/ready
	$(BIN)/pytest -q -n 3 --dist worksteal -m slow

# For example: make chaos FAULTS=500 SEED=1, or make chaos FLAGS='--bare --expect-loss'
chaos: .venv/ready
	$(BIN)/python -m tests.chaos $(FAULTS:%=--faults %) $(SECONDS:%=--seconds %) $(SEED:%=--seed %) $(FLAGS)

# Boots a virtual machine, so it is not part of CI.
test-systemd: .venv/ready
	PYTHON=$(BIN)/python tools/test-systemd

check-packaging:
	PYTHON=$(PYTHON) tools/check-packaging

check-versions:
	PYTHON=$(PYTHON) tools/check-versions

# Options go in ARGS, as in: make bench ARGS=--quick
bench: .venv/ready $(CORTEX_CACHE)/0.9.1/bin/aingle-cortex
	$(BIN)/python -m compileall -q supervisor
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/ready .venv/layers/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=supervisor .venv/layers/bin/lint-imports
	$(BIN)/python tools/reference.py --check

# 0.4.1 holds old data to upgrade, and 0.6.3 is a real release that panics at start.
cortex: $(foreach version,0.9.1 0.4.1 0.6.3,$(CORTEX_CACHE)/$(version)/bin/aingle-cortex)

$(CORTEX_CACHE)/%/bin/aingle-cortex:
	CARGO_PROFILE_DEV_DEBUG=0 CARGO_PROFILE_DEV_STRIP=true \
	cargo install aingle_cortex --version $* --locked --root "$(CORTEX_CACHE)/$*" $(if $(filter 0.9.1,$*),,--debug)

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

# Apart from the rest: it brings rich, which structlog would then load into every daemon that we test or measure.
.venv/layers/ready: | .venv/ready
	$(PYTHON) -m venv .venv/layers
	.venv/layers/bin/pip install --quiet --disable-pip-version-check 'import-linter>=2.18'
	touch $@
