PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(wildcard kdstore/_native/*.cpp kdstore/_native/*.hpp)
BUILD_INPUTS := pyproject.toml kdstore/_native/CMakeLists.txt $(NATIVE)
KERNELS := -P -c "from kdstore._native import SUPPORTED; print(*SUPPORTED)"

# The tests that spend their time in the kernels.
KERNEL_TESTS := $(addprefix tests/test_,nearest.py ranges.py sphere.py scipy.py nodes.py format.py shards.py)
SANITIZED_TESTS := $(KERNEL_TESTS) tests/test_damage.py tests/test_large.py tests/test_sharing.py

.PHONY: demo test lint format bench sanitize sanitize-threads test-oldest dist clean

demo: $(VENV)/with-base
	$(BIN)/python examples/demo.py

# Everything on the widest instruction set, then the kernels' tests on each of the others.
test: $(VENV)/with-test
	$(BIN)/pytest -q $(ARGS)
	for kernel in $$($(BIN)/python $(KERNELS) | sed 's/[^ ]*$$//'); do \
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

# $(call sanitized,name,sanitizers,runtime). Python is not built with them, so they are preloaded.
define sanitized
	$(call isolated,$(1),--config-settings=cmake.define.KDSTORE_SANITIZE=$(2))
	export LD_PRELOAD="$$($(CXX) -print-file-name=$(3)) $$($(CXX) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 TSAN_OPTIONS=halt_on_error=1 \
	  OPENBLAS_NUM_THREADS=1; \
	for kernel in $$(.venv-$(1)/bin/python $(KERNELS)); do \
	  KDSTORE_KERNEL=$$kernel .venv-$(1)/bin/pytest -q --capture=sys -m "not unsanitized" $(SANITIZED_TESTS) || exit 1; done
endef

comma := ,
sanitize:
	$(call sanitized,address,address$(comma)undefined,libasan.so)

sanitize-threads:
	$(call sanitized,thread,thread,libtsan.so)

# The oldest numpy and msgpack that pyproject.toml allows. Newer extras need a newer numpy.
test-oldest:
	$(call isolated,oldest,numpy==1.24.0 msgpack==1.0.5 "pyarrow<21" pandas laspy[lazrs] plyfile matplotlib)
	.venv-oldest/bin/pytest -q $(addprefix --ignore=tests/test_,dask.py sklearn.py xarray.py examples.py)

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
