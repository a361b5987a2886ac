# Builds, tests and benchmarks a checkout. Needs Python 3.10 or later and a C++17 compiler.
#
#   make bench       build, then time the built-in suite
#   make test        build, then run the tests
#   make native      build the native libraries, into armrun/lib
#   make lint        ruff, mypy and clang-format
#   make sanitize    the kernel tests under AddressSanitizer and UBSan
#   make numpy1-test the kernel tests under NumPy 1, which tflite-runtime needs
#   make arm-wheel   cross-build dist/*aarch64.whl (needs g++-aarch64-linux-gnu)
#   make arm-test    the kernel tests on emulated Arm CPUs (also needs qemu-user and mmdebstrap)
#
# Packages go into .venv. With VENV=DIR, that environment is used as it is.

PYTHON ?= python3
ifndef VENV
VENV := .venv
RUNTIME := $(VENV)/.runtime
TOOLS := $(VENV)/.tools
endif
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

KERNEL_TESTS := $(wildcard tests/backends/test_cases_native.py tests/backends/test_kernels*.py \
                           tests/ops/test_workloads_properties.py)
ARM_TESTS := arm-test-cortex-a53 arm-test-cortex-a76 arm-test-i8mm

.PHONY: bench test native tools lint sanitize numpy1-test clean
.PHONY: arm-wheel arm-setup arm-test $(ARM_TESTS)
.DEFAULT_GOAL := native

bench: native
	$(BIN)/armrun bench

test: native tools
	$(BIN)/python -m pytest

native: $(RUNTIME)
	$(BIN)/cmake -S native -B build/native -G Ninja -DCMAKE_BUILD_TYPE=Release --log-level=WARNING
	$(BIN)/cmake --build build/native
	$(BIN)/cmake --install build/native --component python --prefix . >/dev/null

tools: $(TOOLS)

lint: tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	find native examples -name '*.h' -o -name '*.c*' ! -name '*.cl' ! -name '*.in' | xargs $(BIN)/clang-format --dry-run --Werror

# Python is not built with the sanitizer, so its runtime is preloaded, and with it the C++ runtime
# whose exceptions it intercepts. Python leaks by design. A report goes straight to descriptor 2.
sanitize: tools
	$(BIN)/cmake -S native -B build/sanitize -G Ninja -DARMRUN_SANITIZE=ON --log-level=WARNING
	$(BIN)/cmake --build build/sanitize
	$(BIN)/cmake --install build/sanitize --component python --prefix build/sanitize >/dev/null
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
	  ARMRUN_LIBRARY="$(CURDIR)/build/sanitize/armrun/lib/_core.so" \
	  $(BIN)/python -m pytest --capture=sys $(KERNEL_TESTS)

# NumPy 1 gives other types than NumPy 2 where an array meets a scalar.
numpy1-test: native tools
	$(BIN)/python -m pip install --quiet --upgrade --target build/numpy1 'numpy<2'
	PYTHONPATH="$(CURDIR)/build/numpy1" $(BIN)/python -m pytest tests/backends/test_cases_native.py

arm-wheel: $(RUNTIME)
	rm -f dist/*aarch64.whl
	_PYTHON_HOST_PLATFORM=linux-aarch64 $(BIN)/python -m pip wheel . --quiet --no-deps \
	  --no-build-isolation --wheel-dir dist -C build-dir=build/aarch64 \
	  -C cmake.define.CMAKE_SYSTEM_NAME=Linux -C cmake.define.CMAKE_SYSTEM_PROCESSOR=aarch64 \
	  -C cmake.define.CMAKE_CXX_COMPILER=aarch64-linux-gnu-g++

arm-setup: arm-wheel
	scripts/arm-setup dist/*aarch64.whl

arm-test: $(ARM_TESTS)

# Only the matrix kernels differ between the Arm levels, and emulation is slow.
arm-test-cortex-a76: KERNEL_TESTS := tests/backends/test_cases_native.py tests/backends/test_kernels_matrix.py
arm-test-i8mm: KERNEL_TESTS := tests/backends/test_kernels_matrix.py

# -P keeps the checkout off the path, so that the tests import the installed wheel.
$(ARM_TESTS): arm-test-%: arm-setup
	CPU=$* scripts/arm-python -P -m pytest $(KERNEL_TESTS)

clean:
	rm -rf build dist armrun/include armrun/lib

ifdef RUNTIME
$(RUNTIME): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --group build --editable . \
	  -C wheel.cmake=false -C editable.mode=inplace
	touch $@

$(TOOLS): $(RUNTIME)
	$(BIN)/python -m pip install --quiet --group dev
	touch $@
endif
