PYTHON ?= python3
VENV ?= .venv
# Extra requirements, to choose versions: make test PINS="torch==2.14.1 torchvision==0.29.1"
PINS ?=

BIN := $(VENV)/bin
SOURCES := pyproject.toml setup.py CMakeLists.txt $(shell find csrc -type f)
SANITIZED := build/sanitized

.PHONY: run test gradcheck lint bench test-large test-targets test-oldest test-sanitized test-install

run: $(VENV)/.installed
	$(BIN)/python -m chanattn_kernels

test: $(VENV)/.tools
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup -m "not large and not targets"

test-large: $(VENV)/.tools
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup -m large

test-targets: $(VENV)/.tools
	$(BIN)/python -m pytest -q -n 2 -m targets

gradcheck: $(VENV)/.tools
	$(BIN)/python -m pytest -q -n 2 -m gradcheck

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.tools
	$(BIN)/python -m bench run headline

test-oldest:
	$(MAKE) test test-large test-targets VENV=.venv-oldest PINS="torch==2.11.0 torchvision==0.26.0"

# It builds from a copy, so that no later build inherits the option. The sanitizers see whole-vector
# accesses in each build, and partial ones in the baseline's.
test-sanitized: $(VENV)/.tools
	rm -rf $(SANITIZED) && mkdir -p $(SANITIZED)/source
	cp -r chanattn_kernels csrc pyproject.toml setup.py CMakeLists.txt MANIFEST.in README.md LICENSE $(SANITIZED)/source
	find $(SANITIZED) -name '*.so' -delete
	$(BIN)/pip install -q --no-deps --target $(SANITIZED) -C cmake.define.CHANATTN_SANITIZE=ON ./$(SANITIZED)/source
	for capability in default ""; do \
	  env $${capability:+ATEN_CPU_CAPABILITY=$$capability} ASAN_OPTIONS=detect_leaks=0 \
	    LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" \
	    $(BIN)/pytest -q -n 2 -m sanitized -k "not triton" \
	      --import-mode=append -o "pythonpath=$(SANITIZED) ." || exit 1; \
	done

test-install: $(VENV)/.tools
	$(BIN)/python -m pytest -q tests/installing.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --upgrade pip

$(VENV)/.installed: $(SOURCES) | $(BIN)/pip
	$(BIN)/pip install -q $(PINS) -e .
	touch $@

$(VENV)/.tools: $(SOURCES) | $(BIN)/pip
	$(BIN)/pip install -q $(PINS) -e ".[test,lint]"
	touch $@ $(VENV)/.installed
