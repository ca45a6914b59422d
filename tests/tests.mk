# The tests. docs/testing.md explains the targets.
JOBS ?= $(shell nproc)
PARALLEL = --no-print-directory --silent $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))
ON_ALL_CORES = -n $(JOBS) --dist worksteal
ASAN := BUILD=build/asan SANITIZE=address,undefined CFLAGS='-Og -g1'

.PHONY: test golden fuzz planted-faults coverage unit unit-asan pytest test-programs sanitized-programs gpu-kit

include tests/setup.mk tests/lint.mk tests/shim/shim.mk tests/fuzz/libfuzzer/libfuzzer.mk
include tests/limits/limits.mk

## test: installs what is missing, and runs every test
test:
	@tests/prerequisites install build python test
	$(MAKE) $(PARALLEL) toolkit $(PYTHON)
	$(MAKE) $(PARALLEL) $(VENV)/ready $(OLD_NVRTCS) test-programs sanitized-programs
	$(MAKE) $(PARALLEL) unit-asan pytest TESTS='$(ON_ALL_CORES) tests'

## golden: rewrites the golden files
golden: $(BUILD)/tkc $(VENV)/ready
	UPDATE_GOLDEN=1 TKC=$(BUILD)/tkc $(PYTHON) -m pytest -q tests/golden -k test_words

## fuzz: random programs against the evaluator; FUZZ=--help lists the choices
FUZZ ?= --count 20000
fuzz: $(BUILD)/tkc libraries shim $(VENV)/ready
	$(PYTHON) tests/fuzz/differential --build $(BUILD) $(FUZZ)
	$(PYTHON) tests/fuzz/differential --build $(BUILD) --gradients $(FUZZ)
	if $(BUILD)/tkc devices | grep -q '^cuda:'; then \
		$(PYTHON) tests/fuzz/differential --build $(BUILD) --device gpu $(FUZZ) && \
		$(PYTHON) tests/fuzz/differential --build $(BUILD) --device gpu --theme idioms; fi

## planted-faults: breaks the compiler, and shows the tests that notice
planted-faults: $(VENV)/ready
	PYTHONPATH=tests $(PYTHON) tests/fuzz/plant_faults.py

## coverage: line coverage, by file in build/coverage/lines.txt
# The tests that it leaves out run other builds of tkc, or mostly NVIDIA's compilers.
# The evaluator's inner loop really runs over 2^32 times, which gcovr would take for a corrupt count.
coverage: UNCOUNTED := install or _sanitizer or _cleanly or spill or old_nvrtc or test_locals
coverage: $(VENV)/ready
	rm -f $$(find build -name '*.gcda')
	$(MAKE) $(PARALLEL) BUILD=build/coverage CFLAGS='-Og --coverage' unit pytest \
		TESTS='$(ON_ALL_CORES) -o pythonpath=build/coverage/python -k "not ($(UNCOUNTED))" tests'
	$(PYTHON) -m gcovr build/coverage --filter '(compiler|grammar|runtime)/' --print-summary \
		--gcov-suspicious-hits-threshold 0 --txt build/coverage/lines.txt

# Check suites: tests/unit/NAME_test.c defines NAME_suite. CK_RUN_SUITE=NAME runs just that one.
UNIT_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/unit/*.c))
UNIT_SUITES := $(patsubst tests/unit/%_test.c,SUITE(%),$(wildcard tests/unit/*_test.c))
CHECK_LIBRARIES := -l:libcheck_pic.a -l:libsubunit.a -lrt
# For memory_test.c.
WRAPPED := -Wl,--wrap=malloc,--wrap=calloc,--wrap=strdup,--wrap=arena_alloc

$(BUILD)/internals.a: $(LIBRARY_OBJECTS) $(filter-out %/main.o,$(CLI_OBJECTS))
	rm -f $@
	$(AR) rcs $@ $^

# The folder changes when a suite comes or goes.
$(BUILD)/tests/unit/main.o: tests/unit
$(BUILD)/tests/unit/main.o tidy: CPPFLAGS += -D'SUITES=$(UNIT_SUITES)'
$(UNIT_OBJECTS) tidy: CPPFLAGS += -DBUILD_DIR='"$(BUILD)"'

$(BUILD)/unit-tests: $(UNIT_OBJECTS) $(BUILD)/internals.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(WRAPPED) $(CHECK_LIBRARIES) $(LDLIBS)

## unit: the unit tests; unit-asan runs them under sanitizers
unit: $(BUILD)/unit-tests shim
	$(BUILD)/unit-tests

unit-asan:
	$(MAKE) $(ASAN) unit

sanitized-programs:
	$(MAKE) $(ASAN) build/asan/unit-tests build/asan/tkc build/asan/libtkc.so shim

test-programs: $(BUILD)/tkc shim libraries

## pytest: the suites that TESTS names
pytest: test-programs $(VENV)/ready
	TKC=$(BUILD)/tkc $(PYTHON) -m pytest -ra $(or $(TESTS),tests)

# What a GPU machine without the build tools needs to run the tests.
gpu-kit: $(BUILD)/kit/unit-tests

$(BUILD)/kit/%: $(BUILD)/%
	@mkdir -p $(@D)
	strip --strip-debug -o $@ $<

-include $(UNIT_OBJECTS:.o=.d)
