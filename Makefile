PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest
OLDEST_WORKERS ?= 4
OLDEST_SCRAPY := $(shell sed -n 's/^ *"scrapy>=\([0-9.]*\).*/\1/p' pyproject.toml)
# The tests that lean most on Scrapy, on SQLite. Of those left out, the first counts on Scrapy closing
# at once, which the oldest does not, and the second on a setting that it lacks.
OLDEST_TESTS ?= tests/compat tests/serialization \
	tests/crawls/test_replay.py tests/crawls/test_scrapy_features.py \
	-k "not redis and not test_a_limit_holds_for_replays and not test_a_crawler_for_a_users_own_tests"

.PHONY: install tools test test-fast test-oldest lint demo picture

install: .venv/.installed-dev $(OLDEST)/.installed tools

tools:
	scripts/install-test-tools

test: .venv/.installed-dev tools
	$(BIN)/python -m pytest -n 4

test-fast: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 -m "not slow"

test-oldest: $(OLDEST)/.installed tools
	$(OLDEST)/bin/python -m pytest -n $(OLDEST_WORKERS) $(OLDEST_TESTS)

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

demo: .venv/.installed
	$(BIN)/python example_project/demo.py

# The README's picture is the top of the demo's report.
picture: demo tools
	chromium --headless --no-sandbox --hide-scrollbars --host-resolver-rules="MAP * ~NOTFOUND" \
		--window-size=1200,642 --screenshot=docs/report.png "file://$(CURDIR)/report.html"

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: pass PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --no-compile -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --no-compile -e ".[dev]"
	touch $@ .venv/.installed

$(OLDEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet --no-compile -e ".[test]" "scrapy==$(OLDEST_SCRAPY)"
	touch $@
