## python: the package in build/python, ready for PYTHONPATH or a wheel
PYTHON_INCLUDE ?= $(shell python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
PACKAGE := $(BUILD)/python/tkc
EXTENSION_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard compiler/python/*.c))
PACKAGE_TEXTS := $(patsubst compiler/python/tkc/%,$(PACKAGE)/%, \
	$(wildcard $(addprefix compiler/python/tkc/*.,py pyi typed)))

.PHONY: python python-kit
python: $(PACKAGE)/_native.abi3.so $(PACKAGE)/bin/tkc $(PACKAGE_TEXTS)
pytest test-programs: python

$(EXTENSION_OBJECTS) tidy: CPPFLAGS += -isystem '$(PYTHON_INCLUDE)'

$(PACKAGE)/_native.abi3.so: $(EXTENSION_OBJECTS) $(LIBRARY_OBJECTS) compiler/python/exports.map
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -shared -Wl,--strip-debug,--version-script=$(filter %.map,$^) \
		-o $@ $(filter %.o,$^) $(LDLIBS)

$(PACKAGE)/bin/tkc: $(BUILD)/tkc
	install -D --strip $< $@

$(PACKAGE_TEXTS): $(PACKAGE)/%: compiler/python/tkc/%
	install -D -m 644 $< $@

gpu-kit: python-kit
python-kit: python
	rm -rf $(BUILD)/kit/python
	mkdir -p $(BUILD)/kit
	cp -r $(BUILD)/python $(BUILD)/kit

-include $(EXTENSION_OBJECTS:.o=.d)
