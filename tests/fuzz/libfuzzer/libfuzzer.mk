# `make fuzz-source`, `fuzz-npy` and `fuzz-cache` each run one libFuzzer target for FUZZ_SECONDS.
# Its corpus stays in build/libfuzzer/NAME.corpus, and a finding is saved beside that.
FUZZ_SECONDS ?= 1800
FUZZERS := source npy cache
FUZZER_DIR := tests/fuzz/libfuzzer
# Clang, unlike GCC, does not define the macro that turns on the arena's guards.
FUZZER_BUILD := CC=clang BUILD=build/libfuzzer SANITIZE=fuzzer-no-link,address,undefined \
	CFLAGS='-O1 -g -D__SANITIZE_ADDRESS__ -Wno-missing-field-initializers'

.PHONY: libfuzzer $(FUZZERS:%=fuzz-%)
## libfuzzer: fuzz-source, fuzz-npy and fuzz-cache, each for FUZZ_SECONDS
libfuzzer: $(FUZZERS:%=fuzz-%)

$(FUZZERS:%=$(BUILD)/%-fuzzer): $(BUILD)/%-fuzzer: $(BUILD)/$(FUZZER_DIR)/%.o $(BUILD)/internals.a
	$(CC) $(ALL_CFLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(FUZZERS:%=fuzz-%): fuzz-%: $(VENV)/ready
	@tests/prerequisites install build fuzz
	$(MAKE) $(FUZZER_BUILD) build/libfuzzer/$*-fuzzer
	$(PYTHON) $(FUZZER_DIR)/seed.py $* build/libfuzzer/$*.corpus
	build/libfuzzer/$*-fuzzer build/libfuzzer/$*.corpus -max_total_time=$(FUZZ_SECONDS) -max_len=2048 \
		-timeout=60 -print_final_stats=1 -artifact_prefix=build/libfuzzer/$*- \
		$(addprefix -dict=,$(wildcard $(FUZZER_DIR)/$*.dict))

-include $(FUZZERS:%=$(BUILD)/$(FUZZER_DIR)/%.d)
