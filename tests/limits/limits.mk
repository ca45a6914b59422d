## compile-cost: time and memory of the compiler, for workloads, limits and long programs
.PHONY: compile-cost

$(BUILD)/confine: tests/limits/confine.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE_FLAGS) $(WARNINGS) $(CFLAGS) -o $@ $<

compile-cost: $(BUILD)/tkc $(BUILD)/confine $(VENV)/ready
	TKC=$(BUILD)/tkc PYTHONPATH=tests $(PYTHON) tests/limits/compile_cost.py $(BENCH)

test-programs: $(BUILD)/confine
