BENCH_PYTHON ?= $(PYTHON)
BENCH_READY := $(if $(filter $(PYTHON),$(BENCH_PYTHON)),$(VENV)/ready)
RESULTS ?= $(BUILD)/bench.json
LATENCY ?= $(BUILD)/latency.txt

.PHONY: bench publish-bench latency
## bench: times the workloads beside PyTorch; BENCH=--help lists the choices
bench: python $(BENCH_READY)
	PYTHONPATH=$(BUILD)/python $(BENCH_PYTHON) tests/bench/bench.py \
		--out $(BUILD)/bench.json --chart $(BUILD)/bench.svg $(BENCH)

## publish-bench: writes those figures into the manual
publish-bench: $(BENCH_READY)
	$(BENCH_PYTHON) tests/bench/publish.py $(RESULTS) $(addprefix --latency ,$(wildcard $(LATENCY)))

$(BUILD)/latency: $(BUILD)/tests/bench/latency.o $(LIBRARY_OBJECTS)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

## latency: times launches through the C API
latency: $(BUILD)/latency
	$(BUILD)/latency $(BENCH) > $(LATENCY)
	@cat $(LATENCY)

test-programs: $(BUILD)/latency
gpu-kit: $(BUILD)/kit/latency

-include $(BUILD)/tests/bench/latency.d
