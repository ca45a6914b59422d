FOLDERS := compiler grammar runtime samples tests
C_FILES = $(shell find $(FOLDERS) -name '*.[ch]' -o -name '*.cuh' | grep -v ^tests/golden/)
FILES ?= $(filter %.c,$(C_FILES))

.PHONY: lint lint-format lint-python tidy format
## lint: clang-format, clang-tidy, ruff and mypy
lint:
	@tests/prerequisites install build python test lint
	$(MAKE) $(PARALLEL) toolkit
	$(MAKE) $(PARALLEL) --keep-going lint-format lint-python tidy

lint-format:
	@clang-format --dry-run --Werror $(C_FILES)

lint-python: $(VENV)/ready
	$(PYTHON) -m ruff check --quiet $(FOLDERS)
	$(PYTHON) -m ruff format --quiet --diff $(FOLDERS)
	$(PYTHON) -m mypy compiler/cuda $(wildcard compiler/python/tkc)

# samples/c/ahead_of_time.c includes this, and cuda.h.
$(BUILD)/kernels.h: samples/c/lookup.tk | $(BUILD)/tkc
	$(BUILD)/tkc compile $< --emit c -o $(basename $@)

TIDY_FLAGS = $(LANGUAGE_FLAGS) -isystem "$$(dirname "$$(command -v nvcc)")/../include"

## tidy: clang-tidy alone, on FILES
tidy: $(GENERATED_SOURCES) $(BUILD)/kernels.h
	@echo $(FILES) | xargs -n 8 -P $(JOBS) sh -c \
		'clang-tidy --quiet "$$@" -- $(subst ','\'',$(TIDY_FLAGS)) -fno-caret-diagnostics' -

## format: lays out all the code
format: $(VENV)/ready
	clang-format -i $(C_FILES)
	$(PYTHON) -m ruff format $(FOLDERS)
