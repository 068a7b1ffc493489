# Every target sets up .venv for itself. It needs only Python 3.11 or later.
PYTHON ?= $(shell for each in python3 python3.15 python3.14 python3.13 python3.12 python3.11 python; do \
	$$each -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$each && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Each worker runs a control plane of its own.
WORKERS ?= 2
SEEDS ?= 1-300

.PHONY: test demo lint bench mutation stories plans constraints clean

test: .venv/dev-installed
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal $(ARGS)

# One pod of the demo does not fit, so both commands exit with 1.
demo: .venv/installed
	$(BIN)/bayplan simulate -f examples/demo; test $$? -eq 1
	$(BIN)/bayplan explain -f examples/demo --simulate job/reindex; test $$? -eq 1

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

bench: .venv/dev-installed
	$(BIN)/python -m bench $(or $(ARGS),all)

mutation: .venv/dev-installed
	$(BIN)/python -m tools.mutation $(ARGS)

# Seeds that build/stories has already are not played again.
stories: .venv/dev-installed
	$(BIN)/python -m tools.stories record --seeds $(SEEDS) -o build/stories/$(SEEDS)
	$(BIN)/python -m tools.stories check build/stories/$(SEEDS)

plans: .venv/dev-installed
	$(BIN)/python -m tools.stories plans --keep build/plans $(ARGS)

# Moves every pin to its newest release. Run it on Python 3.11. NumPy's last release for that has
# no wheel for 3.15, so there it is left unpinned.
constraints: clean $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	$(BIN)/python -m pip freeze --exclude-editable \
		| sed "/^numpy==/s/$$/; python_version < '3.15'/" > constraints.txt

clean:
	rm -rf .venv

$(BIN)/python:
	$(or $(PYTHON),$(error Python 3.11 or later was not found; name it with PYTHON=...)) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q src
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q src
	@touch $@ .venv/installed
