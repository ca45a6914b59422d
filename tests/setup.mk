# What `make demo`, `make test` and `make lint` install for themselves.
VENV ?= build/venv
PYTHON := $(VENV)/bin/python

# Without a CUDA toolkit, NVIDIA's wheels stand in. tkc looks for NVRTC in `nvidia` beside itself.
CUDA_WHEELS := cuda-toolkit[nvrtc,nvcc,cudart,cccl]==13.0.*
export PATH := $(PATH):/usr/local/cuda/bin:$(CURDIR)/build/nvidia/cu13/bin
ifneq ($(wildcard build/nvidia),)
export CUDA_HOME ?= $(CURDIR)/build/nvidia/cu13
endif

.PHONY: toolkit
toolkit:
	@command -v nvcc > /dev/null || $(MAKE) build/nvidia

build/nvidia: | $(PYTHON)
	@echo 'There is no CUDA toolkit. Installing into $@: $(CUDA_WHEELS)'
	$(PYTHON) -m pip install --quiet --upgrade --target build/wheels '$(CUDA_WHEELS)'
	mv build/wheels/nvidia $@

# The oldest NVRTC that the manual names, and one that is stricter about pragmas.
OLD_NVRTCS := build/nvrtc/12.0 build/nvrtc/12.2

$(OLD_NVRTCS): build/nvrtc/%: | $(PYTHON)
	@echo 'Installing into $@: nvidia-cuda-nvrtc-cu12==$*.*'
	$(PYTHON) -m pip install --quiet --no-deps --target $@ 'nvidia-cuda-nvrtc-cu12==$*.*'

$(PYTHON):
	@tests/prerequisites install python
	python3 -m venv $(VENV)

$(VENV)/ready: tests/requirements.txt | $(PYTHON)
	@echo Installing into $(VENV): $$(cat $<)
	$(PYTHON) -m pip install --quiet --no-compile -r $<
	touch $@
