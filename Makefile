# docs/development.md describes the targets and these variables.
BUILD_DIR ?= build
DEVICE ?= auto
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
BENCH_FLAGS ?=
FUZZ_FLAGS ?= --seconds 1200
FOR_PYTHON ?= python3
LONG_RUN_SECONDS ?= 480

SHELL := bash
MAKEFLAGS += --no-print-directory
export LANEWAY_BUILD_DIR := $(abspath $(BUILD_DIR))
export PYTHONUNBUFFERED := 1

# Not $(wildcard), which would miss a .venv that the set-up creates while make runs.
PYTHON = $(shell [ -x .venv/bin/python ] && echo .venv/bin/python || echo python3)
WITH_LIBRARIES = PYTHON=$(PYTHON) scripts/with-libraries.sh
PYTEST = $(PYTHON) -m pytest -q $(PYTEST_FLAGS)
ONLINE = $(if $(filter 1,$(OFFLINE) $(PREBUILT)),,yes)

# $(call build,FOLDER,CMAKE OPTIONS,TARGETS)
ifneq ($(PREBUILT),1)
define build
@cmake -S . -B $(1) $$([ ! -f $(1)/CMakeCache.txt ] && command -v ninja >/dev/null && echo -GNinja) \
  --log-level=WARNING $(CMAKE_FLAGS) $(2)
cmake --build $(1) --parallel $(JOBS) --target $(3)
endef
endif

WITH_MODULE = -DLANEWAY_BUILD_PYTHON=ON -DPython_EXECUTABLE=$$($(PYTHON) -c 'import sys; print(sys.executable)')

# The package as links to the sources and to what is built, which needs neither pip nor a .venv.
LINK_PACKAGE = scripts/link-package.sh $(BUILD_DIR)
WITH_PACKAGE = PYTHONPATH=$(LANEWAY_BUILD_DIR)/site

# $(call with_errors,FILE,COMMAND) prints the errors that the model tests measure, also when one fails.
with_errors = rm -f $(BUILD_DIR)/$(1); LANEWAY_TEST_REPORT=$(BUILD_DIR)/$(1) $(2); status=$$?; \
  sort $(BUILD_DIR)/$(1) 2>/dev/null; exit $$status

SETUPS := setup-build setup-demo setup-test setup-dropin setup-zoo setup-ray setup-optimum setup-programs setup-sanitize setup-windows setup-wine
GPU_PARTS := gpu-test-python gpu-test-oldest gpu-test-cards gpu-test-stress gpu-test-faults gpu-test-memcheck
.PHONY: all $(SETUPS) compile models demo package python-module wheel test test-full test-install test-cuda12 \
  sanitize sanitize-address sanitize-thread fuzz check format gpu-test gpu-test-cpp $(GPU_PARTS) bench bench-python \
  bench-survey offline-kit operators-page test-serving test-ray sanitize-server bench-serving test-faults long-run \
  windows test-windows sanitizer-builds test-optimum bench-layers bench-kernels bench-torch test-plugin bench-plugin \
  bench-generation bench-quantization bench-int8 bench-deployment

all: setup-build
	$(call build,$(BUILD_DIR),,all)

$(SETUPS): setup-%:
	@$(if $(ONLINE),scripts/setup.sh $*)

compile:
	$(call build,$(BUILD_DIR),$(WITH_MODULE),all)
	@$(LINK_PACKAGE)

models:
	$(PYTHON) -m bench.models full small

demo: setup-demo
	$(call build,$(BUILD_DIR),,laneway_demo laneway_cli)
	@$(WITH_LIBRARIES) $(PYTHON) -m examples.demo.run $(BUILD_DIR)/laneway_demo $(DEVICE)

# The Python package.

PIP = .venv/bin/pip --quiet --disable-pip-version-check
FROM_BUILD_DIR = --no-deps --no-build-isolation --config-settings=cmake.define.LANEWAY_PREBUILT=$(LANEWAY_BUILD_DIR)

package: setup-test
	$(call build,$(BUILD_DIR),$(WITH_MODULE),all)
	$(PIP) install --force-reinstall $(FROM_BUILD_DIR) .

wheel: package
	rm -rf $(BUILD_DIR)/wheel
	$(PIP) wheel $(FROM_BUILD_DIR) --wheel-dir $(BUILD_DIR)/wheel .
	$(if $(ONLINE),$(PIP) install -r requirements/headers.txt)
	scripts/make-wheels.sh $(BUILD_DIR)

# Adds the module for another Python to a finished build.
python-module:
	cmake -S python -B $(BUILD_DIR)/other-python --fresh --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
	  -DLANEWAY_PREBUILT=$(LANEWAY_BUILD_DIR) -DPython_EXECUTABLE=$$(command -v $(FOR_PYTHON)) \
	  -DLANEWAY_TOOLS_PYTHON=$$($(PYTHON) -c 'import sys; print(sys.executable)')
	cmake --build $(BUILD_DIR)/other-python --parallel $(JOBS)

# Tests without a GPU. Where there is one, they use it too.

SERVING_TESTS = PYTHONPATH=.venv/apart/clients $(PYTEST) -n $(JOBS) --maxprocesses 4 tests/serving

# $(call faults,BUILD FOLDER,CASES OF EACH SWEEP)
faults = LD_LIBRARY_PATH=$(1)/mock-gpu LANEWAY_REQUIRE_GPU=1 LANEWAY_FAULT_POINTS=$(2) $(FIXED_ADDRESSES) \
  $(1)/laneway_faults --gtest_brief=1

test: package
	$(PYTHON) -m bench.models small $(if $(ONLINE),minilm)
	$(IN_SHARDS) $(BUILD_DIR)/laneway_tests --gtest_brief=1 --gtest_filter='-$(GPU_TESTS)'
	$(BUILD_DIR)/laneway_tests --gtest_brief=1 --gtest_filter='$(GPU_TESTS)'
	$(IN_SHARDS) $(call faults,$(BUILD_DIR),60)
	for card in vgpu jetson; do MOCK_CARD=$$card $(call faults,$(BUILD_DIR),10) --gtest_filter='GpuDriver.*:GpuLifetimes.*' \
	  || exit; done
	$(call with_errors,errors.txt,$(PYTEST) -n $(JOBS) --maxprocesses 8)
	$(SERVING_TESTS)

test-faults: compile
	$(IN_SHARDS) $(call faults,$(BUILD_DIR),all)

long-run: compile
	LANEWAY_LONG_RUN_SECONDS=$(LONG_RUN_SECONDS) $(if $(filter reference mock,$(DEVICE)),$(FIXED_ADDRESSES),$(ON_GPU)) \
	  $(PYTEST) -s -m '' 'tests/python/test_models_stress.py::test_a_long_run_stays_right_and_level[$(DEVICE:auto=cuda)]'

test-serving: setup-test compile
	$(SERVING_TESTS)

test-ray: setup-test setup-ray compile
	PYTHONPATH=$(CURDIR)/.venv/apart/ray:$(LANEWAY_BUILD_DIR)/site $(PYTEST) tests/cluster

test-optimum: setup-test setup-optimum compile
	PYTHONPATH=$(CURDIR)/.venv/apart/optimum:$(LANEWAY_BUILD_DIR)/site $(PYTEST) -m trained tests/dropin
	PYTHONPATH=.venv/apart/clients $(PYTEST) -m trained tests/serving

test-plugin: setup-test setup-dropin setup-programs compile
	$(WITH_PACKAGE) $(PYTEST) -m full tests/plugin

test-full: test models setup-zoo
	$(call with_errors,errors-full.txt,$(PYTEST) -m full --ignore tests/plugin)
	$(MAKE) test-plugin test-faults test-windows test-ray test-optimum sanitize-server test-install test-cuda12

python_of = $$([ -d .cache/python$(1) ] && echo .cache/python$(1) || echo .venv)/bin/python

test-install: wheel
	scripts/test-install.sh $(BUILD_DIR)/dist/*-cp311-*.whl $(call python_of,3.11)
	scripts/test-install.sh $(BUILD_DIR)/dist/*-abi3-*.whl $(call python_of,3.12)
	scripts/test-install.sh git+file://localhost$(CURDIR)

test-cuda12: all
	scripts/test-cuda12.sh $(BUILD_DIR)

WINDOWS_DIR = $(BUILD_DIR)-windows
FOR_WINDOWS = --toolchain cmake/mingw-w64.cmake -DLANEWAY_UNITY=ON

windows: setup-windows
	$(call build,$(WINDOWS_DIR),$(FOR_WINDOWS),laneway_library laneway_cli laneway_ort_plugin)

test-windows: setup-test setup-wine
	$(call build,$(WINDOWS_DIR),$(FOR_WINDOWS),all)
	scripts/with-wine.sh wine $(WINDOWS_DIR)/laneway_tests.exe --gtest_brief=1 --gtest_filter='-$(GPU_TESTS)'
	WINEPATH=Z:$(abspath $(WINDOWS_DIR))/mock-gpu LANEWAY_REQUIRE_GPU=1 LANEWAY_FAULT_POINTS=60 \
	  scripts/with-wine.sh wine $(WINDOWS_DIR)/laneway_faults.exe --gtest_brief=1
	LANEWAY_BUILD_DIR=$(abspath $(WINDOWS_DIR)) scripts/with-wine.sh $(PYTEST) tests/windows

sanitize: sanitize-address sanitize-thread

# -O0 compiles in half the time, and the sanitizers then see every access.
sanitizer_options = -DLANEWAY_SANITIZER=$(1) -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-g1
ADDRESS := address,undefined
SANITIZED := laneway_tests laneway_faults laneway_stress
build_address = $(call build,$(BUILD_DIR)-address,$(call sanitizer_options,$(ADDRESS)),$(SANITIZED) laneway_fuzzers)
build_thread = $(call build,$(BUILD_DIR)-thread,$(call sanitizer_options,thread),$(SANITIZED))

sanitizer-builds: setup-sanitize
	$(build_address)
	$(build_thread)

sanitize-address: export LANEWAY_CHECK_MEMORY := 1
# NVRTC is not instrumented, and two cards reach most of the generator.
sanitize-address: LEFT_OUT := :*Nvrtc*/sm_8?:*Nvrtc*/sm_1??
# These are slow, and start no thread of Laneway's.
sanitize-thread: LEFT_OUT := :*GeneratedOnHost*:*Nvrtc*:Batches.GiveEach*:Binding.*:Concurrency.*
sanitize-thread: export TSAN_OPTIONS := halt_on_error=1 suppressions=$(CURDIR)/scripts/tsan.supp $(TSAN_OPTIONS)

# The sanitizers of GCC 13 and earlier crash under the wide address randomisation of recent kernels.
FIXED_ADDRESSES = $$(setarch -R true 2>/dev/null && echo setarch -R)
FUZZ = $(FIXED_ADDRESSES) $(PYTHON) tests/fuzz/run.py

# The slow tests use one core each.
IN_SHARDS = seq 0 $$(($(JOBS) - 1)) | xargs -P $(JOBS) -I % env GTEST_TOTAL_SHARDS=$(JOBS) GTEST_SHARD_INDEX=%

# NVRTC is not instrumented, so compiling every kernel again would show nothing new.
sanitize-address sanitize-thread: export LANEWAY_CACHE_DIR := $(abspath $(BUILD_DIR))/kernel-cache
sanitize-address sanitize-thread: sanitize-%: setup-test
	$(build_$*)
	$(IN_SHARDS) $(FIXED_ADDRESSES) $(BUILD_DIR)-$*/laneway_tests --gtest_brief=1 --gtest_filter='-$(GPU_TESTS)$(LEFT_OUT)'
	$(call faults,$(BUILD_DIR)-$*,3) --gtest_filter='*Fatal*:*Lifetimes*:*Requests*'
	LANEWAY_BUILD_DIR=$(BUILD_DIR)-$* $(FIXED_ADDRESSES) $(PYTEST) -n 2 -m 'not gpu' tests/python/test_models_stress.py
	$(if $(filter address,$*),$(FUZZ) $(BUILD_DIR)-$*)

FOR_LONG_FUZZING = -DCMAKE_CXX_FLAGS_DEBUG='-O1 -D_GLIBCXX_ASSERTIONS' -DLANEWAY_FUZZ_DEEPLY=ON
fuzz: setup-test
	$(call build,$(BUILD_DIR)-fuzz,$(call sanitizer_options,$(ADDRESS)) $(FOR_LONG_FUZZING),laneway_fuzzers)
	$(FUZZ) $(BUILD_DIR)-fuzz $(FUZZ_FLAGS)

# gRPC's libraries are not instrumented, so ThreadSanitizer would not see their locks.
sanitize-server: export TSAN_OPTIONS := halt_on_error=1 suppressions=$(CURDIR)/scripts/tsan.supp
sanitize-server: setup-test
	$(call build,$(BUILD_DIR)-address,$(call sanitizer_options,$(ADDRESS)),laneway_cli laneway_server)
	LANEWAY_BUILD_DIR=$(BUILD_DIR)-address $(FIXED_ADDRESSES) env $(SERVING_TESTS)
	$(call build,$(BUILD_DIR)-thread,$(call sanitizer_options,thread) -DLANEWAY_BUILD_GRPC=OFF,laneway_cli laneway_server)
	LANEWAY_BUILD_DIR=$(BUILD_DIR)-thread $(FIXED_ADDRESSES) env $(SERVING_TESTS) -k 'not grpc'

CPP_FILES = $$(git ls-files --cached --others --exclude-standard '*.c' '*.cpp' '*.h' '*.hpp' '*.cuh')

check: setup-test setup-windows
	.venv/bin/clang-format --dry-run --Werror $(CPP_FILES)
	.venv/bin/python scripts/check_includes.py
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	$(call build,$(BUILD_DIR),$(WITH_MODULE),all)
	.venv/bin/python scripts/tidy.py $(BUILD_DIR)
	@cmake -S . -B $(WINDOWS_DIR) -GNinja --log-level=WARNING $(CMAKE_FLAGS) $(FOR_WINDOWS) >/dev/null
	.venv/bin/python scripts/tidy.py $(WINDOWS_DIR) $$(git ls-files '*_windows*.cpp')

operators-page: compile
	$(WITH_PACKAGE) LANEWAY_LOG=warning $(PYTHON) tests/python/operators_page.py

format: setup-test
	.venv/bin/clang-format -i $(CPP_FILES)
	.venv/bin/ruff format

# Tests and benchmarks on a GPU. None of these uses the network.

GPU_TESTS := *Gpu*:*cuda*
ON_GPU = LANEWAY_REQUIRE_GPU=1 $(WITH_PACKAGE) $(WITH_LIBRARIES)
IN_PARALLEL = $(MAKE) --jobs --keep-going --output-sync=target PREBUILT=1
COMPUTE_SANITIZER ?= $(or $(shell command -v compute-sanitizer),/usr/local/cuda/bin/compute-sanitizer)

# The C++ tests have the GPU to themselves at first.
gpu-test: compile
	@$(IN_PARALLEL) gpu-test-cpp models; first=$$?; $(IN_PARALLEL) $(GPU_PARTS) && exit $$first

gpu-test-cpp: compile
	$(ON_GPU) $(BUILD_DIR)/laneway_tests --gtest_brief=1 --gtest_filter='$(GPU_TESTS):-OrtOnGpu*'
	$(ON_GPU) --ort-cuda $(BUILD_DIR)/laneway_tests --gtest_brief=1 --gtest_filter='OrtOnGpu*'

gpu-test-python: compile models
	$(call with_errors,errors-gpu.txt,$(ON_GPU) --ort-cuda $(PYTEST) -n $(JOBS) --maxprocesses 10 -m 'gpu and not stress')

gpu-test-oldest: export LANEWAY_OLDEST_KERNELS := 1
gpu-test-oldest: compile models
	$(ON_GPU) $(BUILD_DIR)/laneway_tests --gtest_brief=1 --gtest_filter='$(GPU_TESTS):-GpuAlone.*'
	$(call with_errors,errors-oldest.txt,$(ON_GPU) $(PYTEST) -n 4 -m 'gpu and oldest')

gpu-test-cards: compile
	for table in 80 86 100 120; do LANEWAY_OLDEST_KERNELS=$$table LANEWAY_PLAIN_MEMORY=1 $(ON_GPU) \
	  $(BUILD_DIR)/laneway_tests --gtest_brief=1 --gtest_filter='GpuKernels.*' || exit; done

gpu-test-stress: compile models
	$(call with_errors,errors-stress.txt,$(ON_GPU) $(PYTEST) -n 5 -m stress)

gpu-test-faults: compile
	$(ON_GPU) $(BUILD_DIR)/laneway_faults --gtest_brief=1 --gtest_filter='Gpu*'

# Some tests provoke errors from the driver, and CUPTI cannot share a process with compute-sanitizer. Under it a
# stalled stream holds up all others.
gpu-test-memcheck: compile
	LANEWAY_CHECK_MEMORY=1 $(ON_GPU) $(COMPUTE_SANITIZER) --tool memcheck --error-exitcode 1 --report-api-errors no \
	  $(BUILD_DIR)/laneway_tests --gtest_brief=1 --gtest_filter='$(GPU_TESTS):-*Cupti*:*Stalled*:GpuAlone.*'

bench: compile
	$(WITH_PACKAGE) $(WITH_LIBRARIES) --ort-cuda $(PYTHON) -m bench.run --laneway $(BUILD_DIR)/laneway $(BENCH_FLAGS)

bench-survey: compile
	$(WITH_LIBRARIES) --ort-cuda $(PYTHON) -m bench.survey --laneway $(BUILD_DIR)/laneway $(BENCH_FLAGS)

bench-layers: compile
	$(WITH_PACKAGE) $(WITH_LIBRARIES) $(PYTHON) -m bench.layers $(BENCH_FLAGS)

bench-kernels: compile
	$(WITH_PACKAGE) $(WITH_LIBRARIES) $(PYTHON) -m bench.kernels $(BENCH_FLAGS)

bench-torch: compile
	$(WITH_PACKAGE) $(WITH_LIBRARIES) $(PYTHON) -m bench.torch_peer --laneway $(BUILD_DIR)/laneway $(BENCH_FLAGS)

bench-python: compile
	$(WITH_PACKAGE) $(WITH_LIBRARIES) --ort-cuda $(PYTHON) -m bench.python_api $(BENCH_FLAGS)

bench-plugin: compile
	$(call build,$(BUILD_DIR),,laneway_plugin_bench)
	$(WITH_LIBRARIES) --ort-cuda $(PYTHON) -m bench.ort_plugin $(BENCH_FLAGS)

bench-generation: compile
	$(WITH_PACKAGE) $(WITH_LIBRARIES) $(PYTHON) -m bench.generation $(BENCH_FLAGS)

bench-quantization: setup-zoo compile
	$(WITH_PACKAGE) $(WITH_LIBRARIES) $(PYTHON) -m bench.quantization $(BENCH_FLAGS)

bench-int8: compile
	$(WITH_PACKAGE) $(WITH_LIBRARIES) $(PYTHON) -m bench.quantized_speed $(BENCH_FLAGS)

bench-serving: compile
	$(WITH_LIBRARIES) $(PYTHON) -m bench.serving --laneway $(BUILD_DIR)/laneway $(BENCH_FLAGS)

bench-deployment: compile
	$(WITH_PACKAGE) $(WITH_LIBRARIES) $(PYTHON) -m bench.deployment --laneway $(BUILD_DIR)/laneway $(BENCH_FLAGS)

offline-kit: all setup-test setup-zoo
	scripts/pack-headers.sh
	scripts/pack-server-libraries.sh $(BUILD_DIR)
	.venv/bin/python -m bench.models --pack small
