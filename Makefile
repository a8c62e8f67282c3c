# Every target does its own set-up, and needs the network only for what is missing.
#   make build      the libraries and build/solgemm
#   make bench      check and time every case; ARGS="--m 1,64" goes to `solgemm bench`
#   make test       the C++ and Python tests
#   make test-vllm  the plug-in's tests, in real vLLM; ARGS="-m slow" goes to pytest
#   make test-newest-torch  the package's tests, with the newest PyTorch and transformers
#   make wheel      dist/*.whl, the Python package for machines that have no compiler
#   make lint       clang-format, clang-tidy, ruff and mypy
#   make solution   build/solution.json, a SOL-ExecBench entry; ARCH=sm_90a for an H100, and
#                   PROBLEM=007 for another problem than 011
#   make tuned-solution  the same for this machine's GPU, with the plans that are fastest on it
#   make refit      refit the Hopper planner; ARGS="--measure NAME" first times this GPU
BUILD ?= build
VENV ?= .venv
PYTHON ?= python3
ARCH ?= sm_100a
PROBLEM ?=
JOBS ?= $(shell nproc)
CMAKE_ARGS ?=

export CMAKE_GENERATOR ?= Ninja
venv_python := $(abspath $(VENV))/bin/python
venv_stamp := $(VENV)/solgemm-requirements.txt
newest_venv := $(VENV)/newest-torch
build_packages := g++ cmake ninja-build libcli11-dev libfmt-dev nlohmann-json3-dev
test_packages := libgtest-dev libgmock-dev libboost-context-dev
sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard \
                             '*.c' '*.cpp' '*.cu' '*.cuh' '*.h' '*.hpp'))

.PHONY: build bench wheel test test-vllm test-newest-torch lint solution tuned-solution refit
.PHONY: build-all build-package configure-all has-pip clean
.NOTPARALLEL:

build: has-pip
	@scripts/ensure-packages $(build_packages)
	cmake -S . -B $(BUILD) -DSOLGEMM_BUILD_TESTS=OFF -DSOLGEMM_BUILD_PYTHON=OFF \
	  -DPython_EXECUTABLE=$(shell $(PYTHON) -c 'import sys; print(sys.executable)') \
	  --no-warn-unused-cli $(CMAKE_ARGS)
	cmake --build $(BUILD) --parallel $(JOBS)

bench: build
	$(BUILD)/solgemm bench $(ARGS)

wheel: has-pip
	@scripts/ensure-packages g++
	$(PYTHON) -m pip wheel --disable-pip-version-check --no-deps --wheel-dir dist $(ARGS) .

test: build-all
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error
	PYTHONPATH=$(abspath $(BUILD))/python SOLGEMM_TOOL=$(abspath $(BUILD))/solgemm \
	  $(venv_python) -m pytest

test-vllm: build-package
	tests/vllm/run $(abspath $(VENV)) $(abspath $(BUILD))/python $(ARGS)

# The plot and the tools use no PyTorch.
test-newest-torch: build-package $(newest_venv)/installed.txt
	PYTHONPATH=$(abspath $(BUILD))/python $(newest_venv)/bin/python -m pytest -p no:cacheprovider \
	  tests/python -m "not download" --ignore-glob="*plot.py" --ignore-glob="*solution.py"

lint: configure-all
	@scripts/ensure-packages git clang-format-22 clang-tidy-22
	@clang-format-22 --dry-run --Werror $(sources)
	$(venv_python) -m ruff format --check
	$(venv_python) -m ruff check
	$(venv_python) -m mypy
	@$(venv_python) scripts/tidy.py --build $(BUILD) --jobs $(JOBS) $(sources)

solution:
	@mkdir -p $(BUILD)
	$(PYTHON) tools/solution.py --arch $(ARCH) $(if $(PROBLEM),--problem "$(PROBLEM)") \
	  --output $(BUILD)/solution.json

tuned-solution: build
	$(PYTHON) tools/tune.py --tool $(BUILD)/solgemm $(if $(PROBLEM),--problem "$(PROBLEM)") \
	  --record $(BUILD)/tuned.json --output $(BUILD)/solution.json $(ARGS)

refit: configure-all
	cmake --build $(BUILD) --parallel $(JOBS) --target solgemm_refit
	$(venv_python) tools/planner/refit.py --build $(BUILD) $(ARGS)

build-all: configure-all
	cmake --build $(BUILD) --parallel $(JOBS)

build-package: configure-all
	cmake --build $(BUILD) --parallel $(JOBS) --target solgemm_torch

configure-all: $(venv_stamp)
	@scripts/ensure-packages $(build_packages) $(test_packages)
	cmake -S . -B $(BUILD) -DSOLGEMM_BUILD_TESTS=ON -DSOLGEMM_BUILD_PYTHON=ON \
	  -DPython_EXECUTABLE=$(venv_python) $(CMAKE_ARGS)

# The build fetches CUDA with it, if the machine has none.
has-pip:
	@$(PYTHON) -m pip --version >/dev/null 2>&1 || scripts/ensure-packages python3-pip

$(venv_stamp): scripts/requirements.txt
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/ensure-packages python3-venv python3-dev
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(venv_python) -m pip install --disable-pip-version-check --no-compile --quiet -r $<
	cp $< $@

$(newest_venv)/installed.txt: scripts/requirements-newest-torch.txt | $(venv_stamp)
	$(VENV)/bin/uv venv --quiet --clear --python $(venv_python) $(newest_venv)
	$(VENV)/bin/uv pip install --quiet --cache-dir $(VENV)/uv-cache --python $(newest_venv) -r $<
	cp $< $@

clean:
	rm -rf $(BUILD)
