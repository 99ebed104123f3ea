# Every target does its own set-up, on Debian 12: system packages first, and then .venv with unweave installed.
#
#   make setup       .venv with unweave, the test dependencies, PyTorch and JAX
#   make demo        recovers a volume from rendered views; needs only NumPy
#   make test        the C++ and the Python tests
#   make bench       times the workloads beside PyTorch and JAX
#   make gpu-bundle  a folder that checks and times emitted CUDA on another machine; see docs/gpu.md
#   make lint        clang-format, clang-tidy, ruff and mypy

BUILD := build-release
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python

BUILD_PACKAGES := ca-certificates ccache clang-22 cmake g++ libclang-22-dev libclang-cpp22-dev libfmt-dev libglm-dev \
                  libgmock-dev libgtest-dev libpthreadpool-dev libsleef-dev lld-22 llvm-22-dev ninja-build python3-dev \
                  python3-venv
LINT_PACKAGES := clang-format-22 clang-tidy-22

# A folder is listed too, so that removing a file counts as a change.
SOURCES := CMakeLists.txt pyproject.toml $(shell find cmake include python src -name __pycache__ -prune -o -print)
CXX_FILES = $(shell find include python src tests/cpp -name '*.cpp' -o -name '*.h')
WORKLOADS := diffusion gelu layer_norm nbody ray_march recurrence

.PHONY: setup demo test bench gpu-bundle lint clean system-packages
.NOTPARALLEL:

setup: .venv/.unweave .venv/.group-test

demo: .venv/.unweave
	$(BIN)/python examples/recover_volume.py

test: setup
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure
	$(BIN)/pytest

bench: setup
	$(BIN)/python bench/first_gradient.py $(WORKLOADS)
	$(BIN)/python bench/compare.py $(WORKLOADS)

# PyTorch does not always bring NumPy along.
gpu-bundle: setup
	rm -rf $@
	$(BIN)/python tests/gpu_bundle/build.py $@
	$(BIN)/pip download --quiet --dest $@ --only-binary :all: --python-version 3.12 \
	  --platform manylinux_2_28_x86_64 numpy

lint: .venv/.unweave .venv/.group-lint
	@scripts/install-packages $(LINT_PACKAGES)
	@clang-format-22 --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python scripts/tidy.py $(BUILD)

clean:
	rm -rf .venv $(BUILD) gpu-bundle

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
	CC=clang-22 CXX=clang++-22 LDFLAGS=-fuse-ld=lld $(INSTALL) --no-build-isolation --reinstall-package unweave \
	  -C build-dir=$(BUILD) -C build.targets=_core -C cmake.define.UNWEAVE_TESTS=ON -C cmake.define.UNWEAVE_WERROR=ON .
	@touch $@
