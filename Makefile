PYTHON ?= python3
VENV ?= .venv
KERNELS ?= all
BIN := $(VENV)/bin
NATIVE := $(wildcard kdstore/_native/*/*.cpp kdstore/_native/*/*.hpp)
BUILD_INPUTS := pyproject.toml kdstore/_native/CMakeLists.txt $(NATIVE)
NARROWER_KERNELS := -P -c "from kdstore._native import SUPPORTED; print(*SUPPORTED[:-1])"

# The tests that spend their time in the kernels.
tests_called = $(foreach name,$(1),$(wildcard tests/test_$(name).py tests/*/test_$(name).py))
KERNEL_TESTS := tests/native $(call tests_called,scipy nodes specification shards views conditions neighbourhoods)
KERNEL_TESTS += $(addprefix tests/changes/test_updates.py::test_,\
  any_dimension_and_magnitude_may_come_and_go rows_are_found_however_their_numbers_are_spread \
  a_deleted_region_is_not_scanned)
KERNEL_TESTS += $(addprefix tests/storage/test_damage.py::test_kernels_survive_,any_content \
  any_content_in_dense_batches bytes_that_change_after_their_check)
KERNEL_TESTS += $(addprefix tests/storage/test_packed_damage.py::test_kernels_survive_,any_content \
  any_width_at_the_end_of_the_body bytes_that_change_after_their_check)
KERNEL_TESTS += tests/storage/test_publishing.py::test_a_map_that_turns_to_zeros_under_the_builder_is_survived

# Those that need no extra but scipy and pandas.
CORE_TESTS := $(filter-out tests/storage/%,$(KERNEL_TESTS)) \
  $(call tests_called,frozen damage packed_damage beyond_memory overwriting publishing sharing)

# $(call compiled_in,folder under build,kernels): pip's arguments for a build that keeps its objects,
# and so compiles only what has changed. pip's own build environment would have new paths each time.
compiled_in = --no-build-isolation --config-settings=build-dir=build/$(1) \
  --config-settings=cmake.define.KDSTORE_KERNELS=$(2)
USUAL_BUILD := $(call compiled_in,$(notdir $(abspath $(VENV))),$(KERNELS))
BUILT := $(VENV)/built-$(KERNELS)

PYTEST := pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test lint format bench dist clean
.PHONY: sanitize sanitize-threads test-oldest test-clang test-arm test-free-threaded compile-macos

install: $(VENV)/with-test

demo: $(BUILT)
	$(BIN)/python examples/demo.py

# $(call on_narrower_kernels,folder of programs,pytest's arguments)
on_narrower_kernels = for kernel in $$($(1)/python $(NARROWER_KERNELS)); do \
  KDSTORE_KERNEL=$$kernel $(1)/$(PYTEST) $(2) || exit 1; done

test: install
	$(BIN)/$(PYTEST) $(ARGS)
	$(call on_narrower_kernels,$(BIN),$(KERNEL_TESTS))

lint: $(VENV)/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(BIN)/mypy

format: $(VENV)/with-test
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE)

bench: $(VENV)/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

# $(call isolated,name,arguments for the build,packages): an environment of its own, with a wheel.
isolated = rm -rf build/wheel-$(1) && $(BIN)/pip wheel -q --no-deps -w build/wheel-$(1) $(2) . && \
  $(PYTHON) -m venv .venv-$(1) && .venv-$(1)/bin/pip uninstall -qqy kdstore && \
  .venv-$(1)/bin/pip install -q pytest pytest-xdist scipy joblib $(3) build/wheel-$(1)/*.whl

# This spares the time of compiling kernels that the tests would not run.
RUNNABLE = $(if $(shell grep -ls avx512bw /proc/cpuinfo),all,baseline$(COMMA)avx2)
COMMA := ,

# $(call preload,runtime): Python is not built with the sanitizers.
preload = export LD_PRELOAD="$$($(CXX) -print-file-name=$(1)) $$($(CXX) -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0 \
  TSAN_OPTIONS=halt_on_error=1 OPENBLAS_NUM_THREADS=1
SANITIZE := --config-settings=install.strip=false --config-settings=cmake.define.KDSTORE_SANITIZE
SANITIZED := --capture=sys -m "not unsanitized"
ADDRESS := address,undefined
FOR_FILES := pandas pyarrow matplotlib "laspy[lazrs]" pyproj

# test_together.py is slow under a sanitizer, and the tests of damage take the same paths.
NARROWER_SANITIZED := --ignore=tests/native/test_together.py \
  $(filter tests/native tests/storage/% %/test_conditions.py,$(KERNEL_TESTS))

sanitize: $(VENV)/with-tools
	$(call isolated,address,$(call compiled_in,address,$(RUNNABLE)) $(SANITIZE)=$(ADDRESS),$(FOR_FILES))
	$(call preload,libasan.so); \
	.venv-address/bin/$(PYTEST) $(SANITIZED) \
	  $(filter-out tests/storage/test_damage.py::% tests/storage/test_packed_damage.py::%,$(KERNEL_TESTS)) \
	  $(call tests_called,damage packed_damage key_damage damaged_folders beyond_memory overwriting \
	  stored_columns tables comparisons query_command) tests/remote/test_answers.py || exit 1; \
	$(call on_narrower_kernels,.venv-address/bin,$(SANITIZED) $(NARROWER_SANITIZED))

# Other files may need extras, even to be collected.
THREADED_FILES = $(shell grep -rl --include='*.py' mark.threaded tests)

sanitize-threads: $(VENV)/with-tools
	$(call isolated,thread,$(call compiled_in,thread,native) $(SANITIZE)=thread,pandas)
	$(call preload,libtsan.so); \
	.venv-thread/bin/$(PYTEST) --capture=sys -m "threaded and not unsanitized" $(THREADED_FILES)

# Every floor in pyproject.toml but xarray's, which needs a newer numpy.
FLOORS = $(shell sed -n '/^dependencies/,/^sklearn/p' pyproject.toml | grep -o '"[^"]*>=[^"]*"' | sed 's/>=/==/')

# The kernels are the usual build's, so their own tests are left out.
test-oldest: $(BUILT)
	$(call isolated,oldest,$(USUAL_BUILD),$(FLOORS) geopandas pint polars xarray)
	.venv-oldest/bin/$(PYTEST) $(addprefix --ignore=,tests/native $(call tests_called,xarray examples \
	  types merging overwriting)) -k "not every_flipped_byte and not kernels_survive"

# $(call same_bytes,python): it must write and answer as the usual build does.
same_bytes = $(BIN)/python -P tests/helpers/fingerprints.py > build/fingerprints && \
  $(1) -P tests/helpers/fingerprints.py | diff build/fingerprints -

test-clang: $(BUILT)
	export CXX=clang++ CXXFLAGS=-stdlib=libc++; \
	$(call isolated,clang,$(call compiled_in,clang,$(KERNELS)),pandas)
	$(call same_bytes,.venv-clang/bin/python)
	.venv-clang/bin/$(PYTEST) $(CORE_TESTS)
	$(call on_narrower_kernels,.venv-clang/bin,$(KERNEL_TESTS))

test-arm: $(BUILT)
	.ci/build-for-arm build/arm $(BIN)
	$(call same_bytes,build/arm/python)
	build/arm/python -P -m $(PYTEST) -m "not unsanitized" $(KERNEL_TESTS) $(call tests_called,frozen)

test-free-threaded:
	$(MAKE) PYTHON=python3.14t VENV=.venv-free KERNELS=native .venv-free/built-native
	.venv-free/bin/pip install -q pytest pytest-xdist scipy joblib pandas
	.venv-free/bin/$(PYTEST) $(CORE_TESTS) $(call tests_called,forks)

compile-macos: $(VENV)/with-tools
	$(BIN)/pip install -q ziglang==0.17.1
	.ci/compile-for-macos build/macos $(BIN)

dist: $(VENV)/with-tools
	$(BIN)/pip install -q build auditwheel patchelf
	$(BIN)/python -m build --sdist
	.ci/build-wheel build/manylinux $(BIN)

clean:
	rm -rf .venv .venv-* build dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-tools: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q cmake ninja $$($(BIN)/python -c "import tomllib; \
	  print(*tomllib.load(open('pyproject.toml', 'rb'))['build-system']['requires'])")
	touch $@

$(BUILT): $(BUILD_INPUTS) $(VENV)/with-tools
	rm -f $(VENV)/built-*
	$(BIN)/pip install -q $(USUAL_BUILD) -e .
	touch $@

# s3fs needs an older botocore than moto would choose, which pip cannot work out in one step.
$(VENV)/with-test: pyproject.toml | $(BUILT)
	$(BIN)/pip install -q $(USUAL_BUILD) -e ".[test]"
	$(BIN)/pip install -q $(USUAL_BUILD) -e ".[s3-server]" $$($(BIN)/pip freeze | grep ^botocore==)
	touch $@

$(VENV)/with-bench: pyproject.toml | $(BUILT)
	$(BIN)/pip install -q $(USUAL_BUILD) -e ".[bench]"
	touch $@
