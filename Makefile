# Every target sets up what it needs. Everything lands in .venv, .peers and build.

BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell getconf _NPROCESSORS_ONLN)
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tensorgrove
# The tests that run mypy use what `make lint` has cached.
export MYPY_CACHE_DIR := $(CACHE)/mypy
# If this were set, each run and each child process would compile the package and the tests anew.
unexport PYTHONDONTWRITEBYTECODE

# What `make wheel` builds for.
PYTHON_VERSION ?= 3.13
TORCH ?= 2.11 2.14 2.16

INSTALL := $(BIN)/uv pip install --quiet --no-deps --python $(BIN)/python
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q
ON_TORCHRL := OMP_NUM_THREADS=1 PYTHONPATH=$(CURDIR)/.peers/torchrl $(BIN)/tensorgrove run
ON_PREVIOUS_TORCHRL := $(subst PYTHONPATH=,PYTHONPATH=$(CURDIR)/.peers/torchrl-previous:,$(ON_TORCHRL))
SIDE_BY_SIDE := IS_SET_UP=1 --jobs $(CMAKE_BUILD_PARALLEL_LEVEL) --output-sync --no-print-directory
# The longest come first, so that the short ones fill the cores at the end.
SUITES := $(addprefix suite-,main direct-off accelerator cluster overlay overlay-previous overlay-no-envs containers environments)
SIDE_GROUPS := genesis jax meltingpot
SIDE_ENVIRONMENTS := $(patsubst %,.venvs/%/.ready,safety $(SIDE_GROUPS))
SANITIZED_SUITES := containers tensorclass storage stores/test_store_routes.py \
  tables/test_tables_arrow.py specs envs capture
# These also run with an accelerator as torch's default device.
DEVICE_SUITES := $(addprefix tests/python/,containers specs envs/transforms envs/test_env.py \
  envs/test_env_hooks.py envs/test_env_specs.py envs/test_rollout.py collectors data)
ON_DEVICE := -p support.on_device -m "not one_route" $(DEVICE_SUITES)
DEVICE ?= cuda
# A checkout that has a wheelhouse and no .venv uses the machine's own Python and torch.
IS_OFFLINE := $(if $(wildcard .venv/.ready),,$(wildcard wheelhouse))
GPU_PYTEST := OMP_NUM_THREADS=1 $(if $(IS_OFFLINE),scripts/gpu.sh run,$(BIN)/python) -m pytest -q
CPP_FILES = $(shell find cpp bindings tests examples/cpp benchmarks/cpp -name '*.h' -o -name '*.cpp')

.PHONY: $(SUITES) setup demo test test-cpp test-python test-simulators test-safety test-install test-matrix lint format lock stubs docs site sanitize sanitize-python fuzz bench clean
.PHONY: wheel wheelhouse test-gpu test-wheel test-portability

setup: .venv/.ready
	$(INSTALL) --no-build-isolation --reinstall-package tensorgrove --editable . \
	  -C build-dir=build/dev -C cmake.define.TENSORGROVE_TESTS=ON -C cmake.define.TENSORGROVE_WERROR=ON \
	  -C cmake.define.TENSORGROVE_BENCHMARKS=ON

# A developer's environment has all that the demo needs.
demo: $(if $(wildcard .venv/.ready),setup)
	$(if $^,,@scripts/demo.sh)
	$(BIN)/python examples/ppo.py

wheel:
	scripts/bootstrap.sh demo
	scripts/wheel.sh $(PYTHON_VERSION) $(TORCH)

# Targets run one at a time, but for those that `test` and `test-python` start once all is set up.
ifndef IS_SET_UP
.NOTPARALLEL:
lint test-cpp: setup
endif

test: setup .peers/.ready
	@$(MAKE) $(SIDE_BY_SIDE) lint test-cpp $(SUITES) site

test-cpp:
	$(BIN)/ctest --test-dir build/dev --output-on-failure

test-python: setup .peers/.ready
	@$(MAKE) $(SIDE_BY_SIDE) $(SUITES)

# Files go in their own order: by default those with few tests go last, and they are the slowest.
suite-main:
	$(PYTEST) --numprocesses $(CMAKE_BUILD_PARALLEL_LEVEL) --maxprocesses 4 --dist loadfile \
	  --no-loadscope-reorder tests/python tests/simulators/main

suite-direct-off:
	TENSORGROVE_DIRECT=0 $(PYTEST) -m "not one_route"

suite-accelerator:
	$(PYTEST) tests/accelerator
	EXAMPLES=10 $(PYTEST) $(ON_DEVICE)

suite-cluster:
	$(PYTEST) tests/cluster

suite-overlay:
	$(ON_TORCHRL) -m pytest -q tests/parity/overlay

suite-overlay-previous:
	$(ON_PREVIOUS_TORCHRL) -m pytest -q tests/parity/overlay

suite-overlay-no-envs:
	$(ON_TORCHRL) --no-envs -m pytest -q tests/parity/overlay \
	  $(foreach name,overlay actors collector_loop fast_buffers,--ignore-glob '*/test_$(name).py')

suite-containers:
	PYTHONPATH=.peers/tensordict $(PYTEST) tests/parity/containers

suite-environments:
	PYTHONPATH=.peers/torchrl:.peers/stable-baselines3 $(PYTEST) tests/parity/environments

test-install: setup
	$(BIN)/pytest -q tests/install/test_install.py

test-wheel: wheel
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements/dev.txt pytest
	PYTHON_VERSION=$(PYTHON_VERSION) TORCH="$(TORCH)" $(BIN)/pytest -q --noconftest tests/install/test_wheel.py

test-portability: .venv/.ready
	for toolchain in $(or $(ONLY),clang aarch64); do scripts/portability.sh $$toolchain || exit; done

test-matrix: .venv/.ready
	for row in $(or $(ONLY),oldest newest free-threaded); do scripts/matrix.sh $$row || exit; done

wheelhouse:
	scripts/gpu.sh wheelhouse

# Both parts run, even if the first fails. Evaluation needs PyAV, which is too large for the wheelhouse.
test-gpu: export TEST_DEVICE := $(DEVICE)
test-gpu: $(if $(IS_OFFLINE),,setup)
	$(GPU_PYTEST) tests/accelerator tests/python/nn/test_cuda_graph.py; status=$$?; \
	  EXAMPLES=10 $(GPU_PYTEST) $(ON_DEVICE) --ignore-glob "*/test_evaluate.py" && exit $$status

test-simulators: test-safety $(addprefix test-,$(SIDE_GROUPS))

# This one runs as a child of .venv's interpreter.
test-safety: setup .venvs/safety/.ready
	$(BIN)/pytest -q tests/simulators/safety

$(addprefix test-,$(SIDE_GROUPS)): test-%: setup .venvs/%/.ready
	.venvs/$*/bin/python -m pytest -q tests/simulators/$*

lint:
	$(BIN)/ruff format --check --quiet
	$(BIN)/ruff check --quiet
	@$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/python scripts/stubs.py --check
	$(BIN)/mypy
	$(BIN)/python scripts/tidy.py build/dev $(CACHE)/tidy

format: .venv/.ready
	$(BIN)/ruff check --quiet --fix-only
	$(BIN)/ruff format --quiet
	@$(BIN)/clang-format -i $(CPP_FILES)

# It does not wait for .venv/.ready, which a lock that cannot be installed would never reach.
lock:
	scripts/bootstrap.sh
	scripts/lock.sh $(addprefix --upgrade-package=,$(UPGRADE))

stubs: setup
	$(BIN)/python scripts/stubs.py

docs: setup
	$(BIN)/python scripts/reference.py >docs/reference.md
	$(BIN)/python scripts/cpp_reference.py >docs/cpp-reference.md
	$(BIN)/python scripts/chart.py >docs/speed.svg

site: .venv/.ready
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

sanitize: .venv/.ready
	$(BIN)/cmake -S . -B build/sanitize -G Ninja --log-level=WARNING -DPython_EXECUTABLE=$(BIN)/python \
	  -DCMAKE_BUILD_TYPE=None -DTENSORGROVE_TESTS=ON -DTENSORGROVE_SANITIZE=ON
	$(BIN)/cmake --build build/sanitize
	$(BIN)/ctest --test-dir build/sanitize --output-on-failure

# The sanitizer holds on to freed memory, so the tests of memory use are left out.
sanitize-python: .venv/.ready
	scripts/sanitize_extension.sh --numprocesses $(CMAKE_BUILD_PARALLEL_LEVEL) --dist loadfile \
	  -m "not measures_memory" $(SANITIZED_SUITES:%=tests/python/%)

fuzz: setup
	scripts/fuzz.sh $(SECONDS)

bench: export BENCH_DEVICE ?= $(DEVICE)
ifeq ($(ONLY) $(IS_OFFLINE),accelerator wheelhouse)
bench:
	scripts/gpu.sh run-with-peers -W ignore benchmarks/accelerator.py
else
bench: setup .peers/.ready $(if $(filter simulators,$(or $(ONLY),simulators)),$(SIDE_ENVIRONMENTS))
	$(BIN)/python benchmarks/run.py $(ONLY)
endif

clean:
	rm -rf build

.venv/.ready: requirements/dev.txt scripts/bootstrap.sh
	scripts/bootstrap.sh
	$(INSTALL) --compile-bytecode --build-constraint requirements/dev.txt -r requirements/dev.txt
	touch $@

# The peers stay out of .venv, so that no test can pass by reaching them. Each file of requirements
# gets a folder of its own, since TorchRL needs an older tensordict than the newest.
.peers/.ready: .venv/.ready $(wildcard requirements/peers/*.txt)
	rm -rf .peers
	for file in $(filter %.txt,$^); do \
	  $(INSTALL) --compile-bytecode --target .peers/$$(basename $$file .txt) -r $$file || exit; done
	touch $@

.venvs/%/.ready: requirements/%.txt .venv/.ready
	scripts/side_environment.sh $*
