# Each target sets up what it needs. Python 3.11 or later is the only prerequisite.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-slow bench lock

demo: $(INSTALLED)
	$(BIN)/updater demo

test: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 4 --dist worksteal

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow --numprocesses 3 --dist worksteal

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.tables
	$(BIN)/python -m benchmarks.repair
	$(BIN)/python -m benchmarks.formats
	$(BIN)/python -m benchmarks.rolls
	$(BIN)/python -m benchmarks.extremes
	$(BIN)/python -m benchmarks.events

# Resolves in an empty environment, so that nothing installed by hand gets pinned.
lock:
	$(PYTHON) -m venv --clear .venv/lock
	.venv/lock/bin/python -m pip install --quiet --editable '.[dev]'
	echo '# Written by `make lock`.' > .venv/lock/pins
	.venv/lock/bin/python -m pip freeze --exclude-editable >> .venv/lock/pins
	mv .venv/lock/pins constraints.txt
	rm -rf .venv/lock

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed; name one, as in: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
