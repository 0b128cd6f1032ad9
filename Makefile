PYTHON ?= python3
PREFIX ?= /usr/local
SYSCONFDIR ?= /etc
DESTDIR ?=
# More than the cores of a small machine, since tests spend half of their time waiting for leases and delays.
WORKERS ?= 6
export PYTHON PREFIX SYSCONFDIR DESTDIR

ifdef K8S
export ADDONMGR_TEST_K8S := $(K8S)
endif

BIN := .venv/bin
WITHOUT_ROOT := --ignore tests/packaging --ignore tests/node

.PHONY: help run test test-fast lint test-packaging test-node bench install uninstall

help:
	@echo 'make run              the daemon, on a throwaway control plane, watching addons/'
	@echo 'make test             linters and tests; K8S=1.29 picks the version of Kubernetes, WORKERS=6 how many at once'
	@echo 'make test-fast        linters, and the tests that need no server and no download'
	@echo 'make test-packaging   the unit under real systemd, the image and deploy/ (as root)'
	@echo 'make test-node        a kubeadm node with real pods, in namespaces of its own (as root)'
	@echo 'make bench            speed and memory, against kubectl'
	@echo 'make install          a venv, the unit and the shipped addons; PREFIX, SYSCONFDIR, DESTDIR'
	@echo 'make uninstall        the reverse, but the addons and the settings stay'
	@echo 'ARGS="..." is passed on by run, bench and each test target.'

run: .venv/.sandbox
	@exec $(BIN)/addonmgr run --sandbox --addon-path addons $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The order of a set decides the order of events, so without this a simulation's seed would not repeat.
test test-fast: export PYTHONHASHSEED ?= 0

test: lint
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(WITHOUT_ROOT) $(ARGS)

test-fast: lint
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow' $(WITHOUT_ROOT) $(ARGS)

test-packaging: .venv/.dev
	ADDONMGR_TEST_PACKAGING=1 $(BIN)/pytest tests/packaging $(ARGS)

test-node: .venv/.dev
	ADDONMGR_TEST_NODE=1 $(BIN)/pytest tests/node $(ARGS)

bench: .venv/.dev
	@$(BIN)/python -m compileall -q addonmgr
	$(BIN)/python -m bench.run $(ARGS)

install uninstall:
	@sh systemd/install.sh $@

# From nothing, so that a dependency that was dropped is gone here too.
.venv/.empty: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("addonmgr needs Python 3.11 or later; name one with PYTHON=python3.11")'
	@$(PYTHON) -m venv --clear .venv
	@touch $@

.venv/.sandbox .venv/.dev: .venv/.%: .venv/.empty
	@echo 'Installing addonmgr[$*] into .venv, once.' >&2
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
