# Builds, tests and benchmarks a checkout. Needs Python 3.10 or later and a C++17 compiler.
#
#   make bench       build, then time the built-in suite
#   make test        build, then run the tests, on every core or on TEST_JOBS=N
#   make native      build the native libraries, into armrun/lib
#   make lint        ruff, mypy and clang-format
#   make numpy1-test the kernel tests under NumPy 1, which tflite-runtime needs
#   make sanitize    the kernel and C library tests under AddressSanitizer and UBSan
#   make wheels      dist/*.whl for x86-64, AArch64 and armv7l (needs a g++ for each)
#   make arm-wheel   only the one for AArch64
#   make arm-test    the same tests on emulated Arm CPUs (also needs qemu-user and mmdebstrap)
#   make clang-test  a sample of them with clang's kernels, here and on an emulated AArch64
#
# Packages go into .venv. With VENV=DIR, that environment is used as it is.

PYTHON ?= python3
TEST_JOBS ?= auto
CLANG ?= clang++-19
ifndef VENV
VENV := .venv
RUNTIME := $(VENV)/.runtime
TOOLS := $(VENV)/.tools
endif
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

KERNEL_TESTS := $(wildcard tests/backends/test_cases_native.py tests/backends/test_kernels*.py \
                           tests/ops/test_workloads_properties.py)
CASES := tests/backends/test_cases_native.py
MATRIX_TESTS := $(patsubst %,tests/backends/test_kernels_%.py,matrix precision transformer)
ARM_TESTS := arm-test-cortex-a76 arm-test-cortex-a53 arm-test-i8mm arm-test-cortex-a7
WHEELS := wheel-x86_64 wheel-aarch64 wheel-armv7l
# What builds a C program against the copy of the package in the folder $(1).
c_flags = -I$(abspath $(1))/include -L$(abspath $(1))/lib -Wl,-rpath,$(abspath $(1))/lib -larmrun

.PHONY: bench test native tools lint sanitize numpy1-test clean
.PHONY: wheels $(WHEELS) arm-wheel arm-setup armv7l-setup arm-test $(ARM_TESTS)
.PHONY: clang-test clang-test-host clang-test-aarch64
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
	PYTHONPATH="$(CURDIR)/build/numpy1" $(BIN)/python -m pytest $(CASES)

wheels: $(WHEELS)
arm-wheel: wheel-aarch64

TRIPLE_x86_64 := x86_64-linux-gnu
TRIPLE_aarch64 := aarch64-linux-gnu
TRIPLE_armv7l := arm-linux-gnueabihf
# CMake is told aarch64 for armv7l too, as it is on 32-bit Raspberry Pi OS.
cross = build-dir=build/$(1) $(addprefix cmake.define.CMAKE_,SYSTEM_NAME=Linux \
          SYSTEM_PROCESSOR=$(subst armv7l,aarch64,$(1)) CXX_COMPILER=$(TRIPLE_$(1))-g++)
HOST := $(shell uname -m)

# auditwheel reads which C and C++ libraries the wheel needs, and tags it so. The host's wheel takes
# the objects that `native` has compiled.
wheel-$(HOST): native
$(WHEELS): wheel-%: tools
	rm -rf dist/*$*.whl build/untagged-$*
	_PYTHON_HOST_PLATFORM=linux-$* $(BIN)/python -m pip wheel . --quiet --no-deps \
	  --no-build-isolation --wheel-dir build/untagged-$* \
	  $(addprefix -C ,$(if $(filter $*,$(HOST)),build-dir=build/native,$(call cross,$*)))
	$(BIN)/auditwheel repair --wheel-dir dist build/untagged-$*/*.whl

arm-setup: wheel-aarch64
	scripts/arm-setup aarch64 dist/*aarch64.whl

armv7l-setup: wheel-armv7l
	scripts/arm-setup armv7l dist/*armv7l.whl
	CPU=cortex-a7 scripts/arm-python -P -m armrun infer keyword_spotter_int8

arm-test: $(ARM_TESTS)

# These run a case once on each instruction set, and leave its other settings to `test`.
$(ARM_TESTS) clang-test-host clang-test-aarch64 numpy1-test: export ARMRUN_TEST_BRIEF := 1

# Emulation is slow, and a CPU runs the tests on each instruction set that it has. So the A76 takes
# the cases, the A53 shows that plain NEON has no newer instruction, and i8mm adds only products.
TESTS_cortex-a76 := $(CASES) $(MATRIX_TESTS)
TESTS_cortex-a53 := $(KERNEL_TESTS) --sample 8
TESTS_i8mm := $(MATRIX_TESTS)
TESTS_cortex-a7 := $(KERNEL_TESTS) --sample 4
ISA_cortex-a76 := dotprod
ISA_i8mm := i8mm
QEMU_i8mm := max,sve=off,sme=off,pauth=off

MACHINE := aarch64
arm-test-cortex-a7: MACHINE := armv7l
arm-test-cortex-a7: armv7l-setup
$(filter-out %-a7,$(ARM_TESTS)): arm-setup

# -P keeps the checkout off the path, so that the tests import the installed wheel. The C programs
# run files that the host compiles, and must be bit-exact with the host's own run.
$(ARM_TESTS): TRIPLE = $(TRIPLE_$(MACHINE))
$(ARM_TESTS): arm-test-%: native tools
	CPU=$* scripts/arm-python -P -m pytest $(TESTS_$*)
	ARMRUN_C_COMPILER=$(TRIPLE)-gcc ARMRUN_C_FLAGS="$(call c_flags,build/$(MACHINE)-python/site/armrun)" \
	  ARMRUN_C_RUNNER="qemu-$(firstword $(subst -, ,$(TRIPLE))) -cpu $(or $(QEMU_$*),$*) -L /usr/$(TRIPLE)" \
	  ARMRUN_C_ISA=$(or $(ISA_$*),neon) $(BIN)/python -m pytest tests/test_c_library.py

clang-test: clang-test-host clang-test-aarch64

# Builds what Python loads, in build/$(1), with the further options $(2).
define build_with_clang
	$(BIN)/cmake -S native -B build/$(1) -G Ninja -DCMAKE_BUILD_TYPE=Release --log-level=WARNING \
	  -DCMAKE_CXX_COMPILER=$(CLANG) $(2)
	$(BIN)/cmake --build build/$(1) --target core
endef

clang-test-host: tools
	$(call build_with_clang,clang)
	ARMRUN_LIBRARY="$(CURDIR)/build/clang/_core.so" $(BIN)/python -m pytest $(KERNEL_TESTS) --sample 4

clang-test-aarch64: arm-setup
	$(call build_with_clang,clang-aarch64,-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_CXX_COMPILER_TARGET=$(TRIPLE_aarch64))
	ARMRUN_LIBRARY="$(CURDIR)/build/clang-aarch64/_core.so" CPU=i8mm \
	  scripts/arm-python -P -m pytest $(KERNEL_TESTS) --sample 12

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
