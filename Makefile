# Every target does its own set-up, on Debian 12: system packages first, and then .venv with unweave installed.
#
#   make setup       .venv with unweave, the test dependencies, PyTorch and JAX
#   make demo        recovers a volume from rendered views; needs only NumPy
#   make test        the C++ and the Python tests, and those of the cpu backend again at other vector widths
#   make test-slow   the wheel and an installation from git in new environments, and torch.compile with Inductor
#   make sanitize    the C++ tests under AddressSanitizer and UBSan; sanitize-core leaves out those that need Clang or LLVM
#   make wheel       a self-contained wheel in dist/; PYTHON=3.12 makes it for that version
#   make bench       times compiling, scaling, and the workloads beside five peers; BENCH_OPTIONS go to bench/contest.py
#   make gpu-bundle  a folder that checks and times unweave on another machine's GPU; see docs/internals/gpu-bundle.md
#   make lint        clang-format, clang-tidy, ruff, mypy, and which folder may include which

BUILD := build-release
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
PYTHON := $(BIN)/python

# Every build from here has the same flags, so that ccache serves each from the last.
export SKBUILD_CMAKE_DEFINE := UNWEAVE_WERROR=ON

BUILD_PACKAGES := ca-certificates ccache clang-22 cmake g++ libclang-22-dev libclang-cpp22-dev libfmt-dev libglm-dev \
                  libgmock-dev libgtest-dev libsleef-dev lld-22 llvm-22-dev ninja-build python3-dev \
                  python3-venv zlib1g-dev
LINT_PACKAGES := clang-format-22 clang-tidy-22

# A folder is listed too, so that removing a file counts as a change.
SOURCES := CMakeLists.txt pyproject.toml $(shell find cmake include python src -name __pycache__ -prune -o -print)
CXX_FILES = $(shell find include python src tests/cpp -name '*.cpp' -o -name '*.h')
WORKLOADS := diffusion gelu group_norm layer_norm nbody online_cross_entropy ray_march recurrence scatter softmax \
             tiled_filter tree_softmax
# Of AVX2 and AVX-512, the width that this processor does not use.
OTHER_VECTOR_BITS = $(shell grep -qw avx512f /proc/cpuinfo && echo 256 || echo 512)
PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 8 --dist loadfile
CORE_TESTS := ir runtime analysis rewrite transform autodiff check cuda passes

.PHONY: setup demo test test-slow sanitize sanitize-core wheel bench gpu-bundle lint clean system-packages
.NOTPARALLEL:

setup: .venv/.unweave .venv/.group-test

demo: .venv/.unweave
	$(BIN)/python examples/recover_volume.py

test: setup
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure
	$(PYTEST)
	UNWEAVE_VECTOR_BITS=128 ctest --test-dir $(BUILD) --output-on-failure --tests-regex '^cpu$$'
	UNWEAVE_VECTOR_BITS=$(OTHER_VECTOR_BITS) ctest --test-dir $(BUILD) --output-on-failure --tests-regex '^cpu$$'
	UNWEAVE_VECTOR_BITS=$(OTHER_VECTOR_BITS) $(PYTEST) -k 'cpu or lanes' \
	  tests/python/derivatives/test_conformance.py tests/python/cpu/test_lanes.py

test-slow: setup wheel
	$(BIN)/pytest -m slow

sanitize-core: BUILD_ONLY = --target $(CORE_TESTS:%=test_%)
sanitize-core: RUN_ONLY = --tests-regex '^($(subst $() ,|,$(CORE_TESTS)))$$'

# LLVM's libraries are not instrumented, so they never unpoison what its inline allocators poison here.
sanitize sanitize-core: system-packages
	@scripts/install-packages libclang-rt-22-dev
	cmake --preset sanitize
	cmake --build build-sanitize $(BUILD_ONLY)
	ASAN_OPTIONS=allow_user_poisoning=0:allocator_may_return_null=1 \
	  ctest --test-dir build-sanitize --output-on-failure $(RUN_ONLY)

# auditwheel adds the small libraries that are linked dynamically, and names the oldest Linux that can run the result.
wheel: .venv/.group-wheel
	rm -rf build-wheel/dist
	$(BIN)/uv build --quiet --wheel --python $(PYTHON) --out-dir build-wheel/dist
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --wheel-dir dist build-wheel/dist/*.whl

bench: setup .venv/.group-bench
	$(BIN)/python bench/first_gradient.py --conformance 5 $(WORKLOADS)
	$(BIN)/python bench/overhead.py $(WORKLOADS)
	$(BIN)/python bench/scaling.py $(WORKLOADS)
	$(BIN)/python bench/layers.py $(WORKLOADS)
	$(BIN)/python bench/contest.py $(BENCH_OPTIONS) $(WORKLOADS)

# pyenv hides every Python but the selected one, and uv would fetch another.
gpu-bundle: setup
	rm -rf $@ dist/unweave-*-cp312-*.whl
	PYENV_VERSION=3.12 $(MAKE) wheel PYTHON=3.12
	$(BIN)/python tests/gpu_bundle/build.py $@ --wheel dist/unweave-*-cp312-*.whl

lint: .venv/.unweave .venv/.group-lint
	@scripts/install-packages $(LINT_PACKAGES)
	@clang-format-22 --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python scripts/layout.py
	$(BIN)/python scripts/tidy.py $(BUILD)

clean:
	rm -rf .venv $(BUILD) build-sanitize build-wheel* dist gpu-bundle

system-packages:
	@scripts/install-packages $(BUILD_PACKAGES)

$(BIN)/uv: | system-packages
	python3 -m venv .venv
	$(BIN)/pip install --quiet uv

.PRECIOUS: .venv/.group-%
.venv/.group-%: pyproject.toml $(BIN)/uv
	$(INSTALL) --group $*
	@touch $@

# The C++ tests are configured in the same folder, and later link the libraries that this compiles.
.venv/.unweave: $(SOURCES) .venv/.group-build
	@echo "Compiling unweave. The first time takes a few minutes."
	$(INSTALL) --no-build-isolation --reinstall-package unweave \
	  -C build-dir=$(BUILD) -C cmake.define.UNWEAVE_TESTS=ON .
	@touch $@
