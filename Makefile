# Every target sets up what it needs. Everything lands in .venv, .peers and build.

BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell getconf _NPROCESSORS_ONLN)
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tensorgrove

INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
CPP_FILES = $(shell find cpp bindings tests/cpp examples/cpp -name '*.h' -o -name '*.cpp')

.NOTPARALLEL:
.PHONY: setup demo test test-cpp test-python lint format stubs sanitize bench clean

setup: .venv/.ready
	$(INSTALL) --no-build-isolation --no-deps --reinstall-package tensorgrove --editable . \
	  -C build-dir=build/dev -C cmake.define.TENSORGROVE_TESTS=ON -C cmake.define.TENSORGROVE_WERROR=ON

demo: setup
	$(BIN)/tensorgrove run examples/python/half_cheetah.py

test: lint test-cpp test-python

test-cpp: setup
	$(BIN)/ctest --test-dir build/dev --output-on-failure

test-python: setup .peers/.ready
	$(BIN)/pytest -q
	TENSORGROVE_DIRECT=0 $(BIN)/pytest -q -m "not one_route"
	PYTHONPATH=.peers/tensordict $(BIN)/pytest -q tests/parity/containers
	PYTHONPATH=.peers/torchrl $(BIN)/pytest -q tests/parity/environments

lint: setup
	$(BIN)/ruff format --check --quiet
	$(BIN)/ruff check --quiet
	@$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/python scripts/stubs.py --check
	$(BIN)/mypy --cache-dir $(CACHE)/mypy
	$(BIN)/python scripts/tidy.py build/dev $(CACHE)/tidy

format: .venv/.ready
	$(BIN)/ruff check --quiet --fix-only
	$(BIN)/ruff format --quiet
	@$(BIN)/clang-format -i $(CPP_FILES)

stubs: setup
	$(BIN)/python scripts/stubs.py

sanitize: .venv/.ready
	$(BIN)/cmake -S . -B build/sanitize -G Ninja --log-level=WARNING -DPython_EXECUTABLE=$(BIN)/python \
	  -DCMAKE_BUILD_TYPE=None -DTENSORGROVE_TESTS=ON -DTENSORGROVE_SANITIZE=ON
	$(BIN)/cmake --build build/sanitize
	$(BIN)/ctest --test-dir build/sanitize --output-on-failure

bench: setup .peers/.ready .peers/envpool/.ready
	$(BIN)/python benchmarks/run.py $(ONLY)

clean:
	rm -rf build

.venv/.ready: requirements-dev.txt scripts/bootstrap.sh
	scripts/bootstrap.sh
	$(INSTALL) -r requirements-dev.txt
	touch $@

# The peers stay out of .venv, so that no test can pass by reaching them. TorchRL 0.14 needs
# tensordict 0.14, so it gets a folder of its own.
.peers/.ready: .venv/.ready Makefile
	rm -rf .peers
	$(INSTALL) --no-deps --target .peers/tensordict tensordict==0.15.7
	$(INSTALL) --no-deps --target .peers/torchrl tensordict==0.14.3 torchrl==0.14.1 hoptorch \
	  torchvision==0.29.2
	touch $@

.peers/envpool/.ready: .peers/.ready
	$(INSTALL) --no-deps --target .peers/envpool envpool==1.2.7 envpool-assets dm-env optree
	touch $@
