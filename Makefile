# Each target does all of its own set-up, into .venv and build/.
PYTHON ?= python3
BUILD := build/cmake
export PATH := $(CURDIR)/.venv/bin:$(PATH)
PIP_INSTALL := .venv/bin/python -m pip install --quiet --no-compile
CXX_FILES = $(shell find bench examples include python src tests -regex '.*\.\(h\|cc\|cu\|cuh\)')

# httpcore2 2.19 overflows on a timeout of over 24 days, and then no model downloads.
ifdef HF_HUB_ETAG_TIMEOUT
export HF_HUB_ETAG_TIMEOUT := $(shell t=$(HF_HUB_ETAG_TIMEOUT); echo $$((t < 86400 ? t : 86400)))
endif

.PHONY: demo test test-arm sanitize bench lint format cpp_tests install clean

demo: install
	.venv/bin/logitkit info
	.venv/bin/logitkit generate "Explain in three sentences why the sky is blue."

test: cpp_tests
	.venv/bin/ctest --test-dir $(BUILD) --output-on-failure
	OMP_NUM_THREADS=1 .venv/bin/python -m pytest --numprocesses 2 --dist worksteal

# The C++ tests for NEON. GoogleTest is built from Debian's sources of it, where they are installed.
test-arm: .venv/build.installed
	@command -v aarch64-linux-gnu-g++ > /dev/null && command -v qemu-aarch64 > /dev/null || { \
	  echo "This needs a cross-compiler and qemu: apt install g++-aarch64-linux-gnu qemu-user"; exit 1; }
	.venv/bin/cmake -B build/arm -G Ninja --toolchain cmake/aarch64.cmake -DLOGITKIT_CUDA=OFF \
	  -DLOGITKIT_TESTS=ON -DFETCHCONTENT_SOURCE_DIR_GTEST=$(wildcard /usr/src/googletest)
	.venv/bin/cmake --build build/arm --target cpp_tests
	.venv/bin/ctest --test-dir build/arm --output-on-failure --parallel $$(nproc) --exclude-regex Package

# Leaves out the statistical tests, the longest rows and the long loops, since racecheck is so slow.
SANITIZED := cuda and (oracle or slots or test_cuda or change_no_bit or any_view or unevenly or test_array_) and \
  not (1048576 or counts or waits or (memory and not each_width) or thousands \
  or replays or any_sequence or 2_to_the_32 or real_size or second_launch)

sanitize: cpp_tests
	for tool in memcheck racecheck; do \
	  sanitizer="compute-sanitizer --tool $$tool --kernel-name kns=logitkit --error-exitcode 1"; \
	  $$sanitizer $(BUILD)/tests/cpp/cpp_tests && \
	  $$sanitizer .venv/bin/python -m pytest -k '$(SANITIZED)' || exit; done

bench: install .venv/bench.installed
	.venv/bin/cmake $(BUILD) -DLOGITKIT_BENCH=ON
	.venv/bin/cmake --build $(BUILD) --target bench_native
	if .venv/bin/python -c 'import logitkit; exit(not logitkit.cuda_devices())'; then \
	  $(PIP_INSTALL) --upgrade flashinfer-python; fi
	.venv/bin/python -m bench
	.venv/bin/python -m bench.softmax
	.venv/bin/python -m bench.linear
	.venv/bin/python -m bench.array

lint: install .venv/lint.installed
	@.venv/bin/clang-format --dry-run --Werror $(CXX_FILES)
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy
	.venv/bin/cmake $(BUILD) -DLOGITKIT_TESTS=ON -DLOGITKIT_BENCH=ON
	@.ci/tidy $(BUILD) $(filter %.cc %.cu,$(CXX_FILES))

format: .venv/lint.installed
	@.venv/bin/clang-format -i $(CXX_FILES)
	.venv/bin/ruff check --fix-only
	.venv/bin/ruff format

cpp_tests: install .venv/test.installed
	.venv/bin/cmake $(BUILD) -DLOGITKIT_TESTS=ON
	.venv/bin/cmake --build $(BUILD) --target cpp_tests

install: .venv/build.installed
	@echo "Building logitkit and installing PyTorch. The first time, this is silent for minutes."
	$(PIP_INSTALL) --no-build-isolation --config-settings build-dir=$(BUILD) --editable '.[transformers]'

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) 'pip>=25.1'

# One of the dependency groups in pyproject.toml.
.venv/%.installed: pyproject.toml | .venv/pyvenv.cfg
	$(PIP_INSTALL) --group $*
	touch $@

clean:
	rm -rf .venv build
