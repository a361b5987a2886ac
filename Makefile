# Builds, tests and benchmarks a checkout. Needs Python 3.10 or later and a C++17 compiler.
#
#   make bench       build, then time the built-in suite
#   make test        build, then run the tests, on every core or on TEST_JOBS=N
#   make native      build the native libraries, into armrun/lib
#   make lint        ruff, mypy and clang-format
#   make numpy1-test the kernel tests under NumPy 1, which tflite-runtime needs
#   make sanitize    the kernel and C library tests under AddressSanitizer and UBSan
#   make arm-wheel   cross-build dist/*aarch64.whl (needs g++-aarch64-linux-gnu)
#   make arm-test    the same tests on emulated Arm CPUs (also needs qemu-user and mmdebstrap)
#
# Packages go into .venv. With VENV=DIR, that environment is used as it is.

PYTHON ?= python3
TEST_JOBS ?= auto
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
# What builds a C program against the copy of the package in the folder $(1).
c_flags = -I$(abspath $(1))/include -L$(abspath $(1))/lib -Wl,-rpath,$(abspath $(1))/lib -larmrun

.PHONY: bench test native tools lint sanitize numpy1-test clean
.PHONY: arm-wheel arm-setup arm-test $(ARM_TESTS)
.DEFAULT_GOAL := native

bench: native
	$(BIN)/armrun bench

test: native tools
	$(BIN)/python -m pytest -n $(TEST_JOBS)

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
# The C programs are built with it, so they are also checked for leaks.
sanitize: native tools
	$(BIN)/cmake -S native -B build/sanitize -G Ninja -DARMRUN_SANITIZE=ON --log-level=WARNING
	$(BIN)/cmake --build build/sanitize
	$(BIN)/cmake --install build/sanitize --component python --prefix build/sanitize >/dev/null
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
	  ARMRUN_LIBRARY="$(CURDIR)/build/sanitize/armrun/lib/_core.so" \
	  $(BIN)/python -m pytest --capture=sys $(KERNEL_TESTS)
	ARMRUN_C_COMPILER="$(CC) -g -fsanitize=address,undefined -fno-sanitize-recover=all" \
	  ARMRUN_C_FLAGS="$(call c_flags,build/sanitize/armrun)" \
	  $(BIN)/python -m pytest tests/test_c_library.py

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

# Only the matrix kernels differ between the Arm instruction sets, and emulation is slow.
MATRIX_TESTS := $(patsubst %,tests/backends/test_kernels_%.py,matrix precision transformer)
arm-test-cortex-a76: KERNEL_TESTS := tests/backends/test_cases_native.py $(MATRIX_TESTS)
arm-test-i8mm: KERNEL_TESTS := $(MATRIX_TESTS)

ISA_cortex-a53 := neon
ISA_cortex-a76 := dotprod
ISA_i8mm := i8mm
QEMU_i8mm := max,sve=off,sme=off,pauth=off

# -P keeps the checkout off the path, so that the tests import the installed wheel. The C programs
# run files that the host compiles, and must be bit-exact with the host's own run.
$(ARM_TESTS): arm-test-%: arm-setup native tools
	CPU=$* scripts/arm-python -P -m pytest $(KERNEL_TESTS)
	ARMRUN_C_COMPILER=aarch64-linux-gnu-gcc ARMRUN_C_FLAGS="$(call c_flags,build/arm/site/armrun)" \
	  ARMRUN_C_RUNNER="qemu-aarch64 -cpu $(or $(QEMU_$*),$*) -L /usr/aarch64-linux-gnu" \
	  ARMRUN_C_ISA=$(ISA_$*) $(BIN)/python -m pytest tests/test_c_library.py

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
