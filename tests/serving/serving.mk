# The C program that exercises libtkc on a driver, real or fake.
.PHONY: thread-sanitized

$(BUILD)/serving-tests: $(BUILD)/tests/serving/serving.o $(BUILD)/tests/unit/api_support.o \
		$(BUILD)/libtkc.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(CHECK_LIBRARIES) $(LDLIBS)

thread-sanitized:
	$(MAKE) BUILD=$(BUILD)/tsan SANITIZE=thread CFLAGS='-O0 -g1' $(BUILD)/tsan/serving-tests

test-programs: $(BUILD)/serving-tests thread-sanitized libraries
gpu-kit: $(BUILD)/kit/serving-tests

-include $(BUILD)/tests/serving/serving.d
