# The host shim: one library that stands in for the driver, NVRTC and NVML. It is never sanitized
# itself, since it switches stacks, but it sanitizes the kernels that it builds.
SHIM := $(BUILD)/shim
SHIM_DEVICE_HEADERS := $(addprefix tests/shim/,device.h host.h intrinsics.h primitives.h \
	warp_matrices.h warpgroup_matrices.h)

.PHONY: shim
shim: $(SHIM)/libcuda.so.1

$(SHIM)/libcuda.so.1: $(wildcard tests/shim/*.[ch])
	rm -rf $(SHIM)/objects
	mkdir -p $(SHIM)/objects $(SHIM)/include/tests/shim
	cp $(SHIM_DEVICE_HEADERS) $(SHIM)/include/tests/shim
	$(CC) $(LANGUAGE_FLAGS) $(WARNINGS) -O1 -g -fcf-protection=none -fPIC -pthread -shared \
		-Wl,-Bsymbolic,-z,nodelete,-soname,$(@F) -o $@ $(filter %.c,$^) -ldl
	for name in libcuda.so libnvrtc.so libnvidia-ml.so.1; do ln -sf $(@F) $(SHIM)/$$name; done
