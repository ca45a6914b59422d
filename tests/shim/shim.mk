# The host shim: one library that stands in for the driver, NVRTC and NVML. It is never sanitized
# itself, since it switches stacks, but it sanitizes the kernels that it builds.
SHIM := $(BUILD)/shim
SHIM_DEVICE_HEADERS := $(addprefix tests/shim/,device.h host.h intrinsics.h primitives.h \
	warp_matrices.h warpgroup_matrices.h)

# How g++ builds a kernel. An address may be worked out under a guard that then keeps it from being
# used, so pointers may overflow. A check that only traps takes a quarter less time to build than
# one that explains itself.
KERNEL_FLAGS := -std=c++17 -fPIC -pipe -w -ffp-contract=off -fno-exceptions -fno-rtti \
	-fno-threadsafe-statics -fno-strict-aliasing -fvisibility=hidden -ftrivial-auto-var-init=pattern \
	-fsanitize=undefined,float-cast-overflow -fno-sanitize=pointer-overflow \
	-fno-sanitize-recover=all -fsanitize-undefined-trap-on-error
$(SHIM)/plain.flags: KERNEL_FLAGS += -fno-asynchronous-unwind-tables
$(SHIM)/address.flags: KERNEL_FLAGS += -g1 -fsanitize=address \
	--param asan-instrumentation-with-call-threshold=0

.PHONY: shim
## shim: a stand-in for the GPU, for tests/shim/run
shim: $(SHIM)/libcuda.so.1 $(SHIM)/plain.flags $(SHIM)/address.flags

$(SHIM)/libcuda.so.1: $(wildcard tests/shim/*.[ch]) tests/shim/shim.mk
	rm -rf $(SHIM)/objects
	mkdir -p $(SHIM)/objects $(SHIM)/include/tests/shim
	cp $(SHIM_DEVICE_HEADERS) $(SHIM)/include/tests/shim
	$(CC) $(LANGUAGE_FLAGS) $(WARNINGS) -O2 -g -fno-strict-aliasing -fcf-protection=none -fPIC -pthread -shared \
		-Wl,-Bsymbolic,-z,nodelete,-soname,$(@F) -o $@ $(filter %.c,$^) -ldl
	for name in libcuda.so libnvrtc.so libnvidia-ml.so.1; do ln -sf $(@F) $(SHIM)/$$name; done

# The flags for one kind of process, and device.h precompiled with them.
$(SHIM)/%.flags: $(SHIM)/libcuda.so.1
	echo $(KERNEL_FLAGS) > $@
	g++ @$@ -I. -x c++-header -o $(SHIM)/$*.h.gch tests/shim/device.h
