PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-e2e test-all test-lowest test-container bench pins lint clean

# Serves the site in FLOWDROP_DATABASE_URL, or else the demo. ARGS go to the command.
run: $(VENV)/.runtime
	@exec $(BIN)/flowdrop-sidecar $(if $(value FLOWDROP_DATABASE_URL),serve,demo) $(ARGS)

# All but the end-to-end tests. ARGS go to pytest.
test: $(VENV)/.dev
	$(BIN)/pytest --ignore=tests/e2e $(ARGS)

# The end-to-end tests: gunicorn, the proxies and Chromium.
test-e2e: $(VENV)/.dev
	$(BIN)/pytest --override-ini=testpaths=tests/e2e $(ARGS)

test-all: $(VENV)/.dev
	$(BIN)/pytest $(ARGS)

# The suite with the lowest version of each dependency that setup.cfg allows.
test-lowest: .cache/lowest/.installed
	PYTHONPATH='$(CURDIR)/.cache/lowest' $(BIN)/pytest $(ARGS)

# The suite against MySQL in Docker.
test-container: $(VENV)/.dev
	docker compose -f tests/compose.yaml up --wait
	FLOWDROP_TEST_DATABASE_URL=mysql://root:test@127.0.0.1:33306/mysql $(BIN)/pytest $(ARGS); \
	status=$$?; docker compose -f tests/compose.yaml down --volumes; exit $$status

# Needs MariaDB and wrk. ARGS name the parts to run; see bench/README.md.
bench: $(VENV)/.dev
	$(BIN)/python -m bench $(ARGS)

# Pins what the Docker image installs to the newest versions that setup.cfg allows.
pins:
	$(PYTHON) -m venv --clear .cache/pins
	.cache/pins/bin/pip install --quiet --disable-pip-version-check .
	.cache/pins/bin/pip list --format=freeze --exclude flowdrop-sidecar --exclude pip \
		--exclude setuptools >deploy/requirements.txt

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

clean:
	rm -rf $(VENV) .cache build dist *.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed; name one with PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.dev: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.runtime

.cache/lowest/.installed: $(VENV)/.dev
	rm -rf $(@D)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --target $(@D) \
		$$(sed -n '/^install_requires/,/^$$/s/^ *\([^[>]*\).*>=\([0-9.]*\).*/\1==\2/p' setup.cfg)
	@touch $@
