PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(wildcard kdstore/_native/*/*.cpp kdstore/_native/*/*.hpp)
BUILD_INPUTS := pyproject.toml kdstore/_native/CMakeLists.txt $(NATIVE)
NARROWER_KERNELS := -P -c "from kdstore._native import SUPPORTED; print(*SUPPORTED[:-1])"

# The tests that spend their time in the kernels.
KERNEL_TESTS := $(addprefix tests/test_,nearest.py together.py ranges.py sphere.py scipy.py nodes.py \
  format.py shards.py views.py)
KERNEL_TESTS += $(addprefix tests/test_updates.py::test_,any_dimension_and_magnitude_may_come_and_go \
  rows_are_found_however_their_numbers_are_spread a_deleted_region_is_not_scanned)
KERNEL_TESTS += $(addprefix tests/test_damage.py::test_kernels_survive_,any_content \
  any_content_in_dense_batches bytes_that_change_after_their_check)
KERNEL_TESTS += tests/test_publishing.py::test_a_map_that_turns_to_zeros_under_the_builder_is_survived

.PHONY: demo test lint format bench sanitize sanitize-threads test-oldest dist clean

demo: $(VENV)/with-base
	$(BIN)/python examples/demo.py

# Everything on the widest instruction set, then the kernels' tests on each of the others.
test: $(VENV)/with-test
	$(BIN)/pytest -q $(ARGS)
	for kernel in $$($(BIN)/python $(NARROWER_KERNELS)); do \
	  KDSTORE_KERNEL=$$kernel $(BIN)/pytest -q $(KERNEL_TESTS) || exit 1; done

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

# $(call isolated,name,pip's arguments): an environment of its own, with a fresh install.
isolated = $(PYTHON) -m venv .venv-$(1) && .venv-$(1)/bin/pip install -q pytest scipy joblib $(2) .

# $(call preload,runtime): Python is not built with the sanitizers.
preload = export LD_PRELOAD="$$($(CXX) -print-file-name=$(1)) $$($(CXX) -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0 \
  TSAN_OPTIONS=halt_on_error=1 OPENBLAS_NUM_THREADS=1
SANITIZE := --config-settings=cmake.define.KDSTORE_SANITIZE
SANITIZED := pytest -q --capture=sys -m "not unsanitized"
ADDRESS := address,undefined

sanitize:
	$(call isolated,address,$(SANITIZE)=$(ADDRESS))
	$(call preload,libasan.so); \
	.venv-address/bin/$(SANITIZED) $(filter-out tests/test_damage.py::%,$(KERNEL_TESTS)) \
	  $(addprefix tests/test_,damage.py damaged_folders.py large.py overwriting.py) || exit 1; \
	for kernel in $$(.venv-address/bin/python $(NARROWER_KERNELS)); do \
	  KDSTORE_KERNEL=$$kernel .venv-address/bin/$(SANITIZED) $(KERNEL_TESTS) || exit 1; done

# The tests that use several threads.
sanitize-threads:
	$(call isolated,thread,$(SANITIZE)=thread)
	$(call preload,libtsan.so); \
	.venv-thread/bin/$(SANITIZED) $(KERNEL_TESTS) tests/test_large.py tests/test_sharing.py \
	  -k "brute_force or worker_count or threads or closing or carries or however or beside"

# The oldest numpy, msgpack and narwhals that pyproject.toml allows. Newer extras need a newer numpy.
test-oldest:
	$(call isolated,oldest,numpy==1.24.0 msgpack==1.0.5 narwhals==2.0.0 "pyarrow<21" pandas laspy lazrs laszip pyproj matplotlib)
	.venv-oldest/bin/pytest -q $(addprefix --ignore=tests/test_,dask.py sklearn.py xarray.py examples.py \
	  frames.py read_binary.py units.py)

dist: $(BIN)/pip
	$(BIN)/pip install -q build
	$(BIN)/python -m build

clean:
	rm -rf .venv .venv-* build dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-base: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/with-%: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	touch $@ $(VENV)/with-base
