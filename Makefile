# `make` builds build/tkc, and `make help` lists the targets, from the lines that start with ##.
BUILD ?= build
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Werror
INCLUDES = -I. -I$(BUILD) -Iruntime/base -Icompiler/api
# A variant, such as `make BUILD=build/asan SANITIZE=address,undefined`, has a folder of its own.
SANITIZER_FLAGS = $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
LANGUAGE_FLAGS = -std=c11 -D_GNU_SOURCE $(INCLUDES) $(CPPFLAGS)
ALL_CFLAGS = $(LANGUAGE_FLAGS) -fPIC -pthread $(WARNINGS) $(SANITIZER_FLAGS) $(CFLAGS)
LDLIBS += -lm -ldl -pthread

LIBRARY_SOURCES := $(filter-out compiler/cli/% compiler/python/%, \
	$(wildcard runtime/*.c runtime/base/*.c grammar/*.c compiler/*/*.c compiler/*/*/*.c))
GENERATED_SOURCES := $(BUILD)/grammar/parser.c $(BUILD)/grammar/lexer.c
LIBRARY_OBJECTS := $(LIBRARY_SOURCES:%.c=$(BUILD)/%.o) $(GENERATED_SOURCES:.c=.o)
CLI_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard compiler/cli/*.c))
DEMO_SIZES := -D M=256 -D N=4096

.DELETE_ON_ERROR:
.PHONY: all help demo objects reserved clean
## all: build/tkc, the command
all: $(BUILD)/tkc
objects: $(LIBRARY_OBJECTS) $(CLI_OBJECTS)

$(BUILD)/tkc: $(CLI_OBJECTS) $(LIBRARY_OBJECTS)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(BUILD)/%.o: %.c | $(GENERATED_SOURCES)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

$(GENERATED_SOURCES:.c=.o): %.o: %.c | $(GENERATED_SOURCES)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/grammar/tools-found:
	@tests/prerequisites check build
	@mkdir -p $(@D) && touch $@

$(BUILD)/grammar/parser.c: grammar/parser.y | $(BUILD)/grammar/tools-found
	bison -Wall -Werror --defines=$(@:.c=.h) -o $@ $<

$(BUILD)/grammar/lexer.c: grammar/lexer.l | $(BUILD)/grammar/tools-found
	flex --header-file=$(@:.c=.h) -o $@ $<

# These are embedded with .incbin, which the dependency files do not see.
$(BUILD)/compiler/cuda/unit.o: $(wildcard compiler/cuda/device/*.cuh)
$(BUILD)/compiler/api/aot/launcher.o: compiler/api/aot/launcher.inc

help:
	@sed -n 's/^## //p' $(filter Makefile %.mk,$(MAKEFILE_LIST)) | \
		awk -F': ' '{ printf "  %-16s%s\n", $$1, $$2 }'

## demo: installs what is missing, then compiles and runs a sample
demo:
	@tests/prerequisites install build demo
	@$(MAKE) $(PARALLEL) toolkit all shim
	cat samples/softmax.tk
	$(BUILD)/tkc compile samples/softmax.tk $(DEMO_SIZES)
	$(BUILD)/tkc compile samples/softmax.tk $(DEMO_SIZES) --emit cubin -o $(BUILD)/softmax.cubin
	@$(BUILD)/tkc devices | grep -q '^cuda:' || { shim=tests/shim/run; \
		echo 'There is no GPU, so g++ builds the CUDA and the host shim runs it.'; }; \
		set -x; $$shim $(BUILD)/tkc run samples/softmax.tk $(DEMO_SIZES) --random --verify

## reserved: renews the list of names that CUDA reserves
reserved:
	compiler/cuda/reserved.py > $(BUILD)/reserved.inc
	mv $(BUILD)/reserved.inc compiler/cuda

## clean: removes build/
clean:
	rm -rf $(BUILD)

# The library, and installing it.
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
MANDIR ?= $(PREFIX)/share/man
OBJCOPY ?= objcopy

VERSION := $(shell sed -n 's/.*define TK_VERSION "\(.*\)"/\1/p' compiler/api/tkc.h)
SONAME := libtkc.so.$(firstword $(subst ., ,$(VERSION)))
HEADERS := compiler/api/tkc.h runtime/base/tkc_status.h

.PHONY: libraries install uninstall dist
## libraries: libtkc.a and libtkc.so
libraries: $(BUILD)/libtkc.a $(BUILD)/libtkc.so

# One object whose only global names are tk_*, so that nothing else can clash with a user's.
$(BUILD)/libtkc.o: $(LIBRARY_OBJECTS)
	$(LD) -r -o $@ $^
	$(OBJCOPY) --wildcard --keep-global-symbol='tk_*' $@

$(BUILD)/libtkc.a: $(BUILD)/libtkc.o
	rm -f $@
	$(AR) rcs $@ $<

# It is never unloaded: threads that end later still run its destructor for their last error.
$(BUILD)/libtkc.so: $(BUILD)/libtkc.o
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(SONAME),-z,nodelete -o $@ $< $(LDLIBS)

## install: the command, libraries, headers and man page, under PREFIX
install: $(BUILD)/tkc libraries
	install -D -t '$(DESTDIR)$(BINDIR)' $(BUILD)/tkc
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)' $(HEADERS)
	install -D -m 644 -t '$(DESTDIR)$(MANDIR)/man1' docs/tkc.1
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(BUILD)/libtkc.a
	install $(BUILD)/libtkc.so '$(DESTDIR)$(LIBDIR)/libtkc.so.$(VERSION)'
	ln -sf libtkc.so.$(VERSION) '$(DESTDIR)$(LIBDIR)/$(SONAME)'
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libtkc.so'
	printf '%s\n' 'libdir=$(LIBDIR)' 'includedir=$(INCLUDEDIR)' '' 'Name: tkc' \
		'Description: Compiles kernels in index notation to CUDA, and launches them' \
		'Version: $(VERSION)' 'Cflags: -I"$${includedir}"' 'Libs: -L"$${libdir}" -ltkc' \
		'Libs.private: -lm -ldl -pthread' | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/tkc.pc'

## uninstall: removes them again
uninstall:
	rm -f '$(DESTDIR)$(BINDIR)/tkc' '$(DESTDIR)$(MANDIR)/man1/tkc.1' \
		$(foreach name,$(notdir $(HEADERS)),'$(DESTDIR)$(INCLUDEDIR)/$(name)') \
		$(foreach name,libtkc.a libtkc.so $(SONAME) libtkc.so.$(VERSION) pkgconfig/tkc.pc, \
		'$(DESTDIR)$(LIBDIR)/$(name)')

## dist: an archive of the sources as last committed
dist:
	@mkdir -p $(BUILD)
	git archive --prefix=tkc-$(VERSION)/ -o $(BUILD)/tkc-$(VERSION).tar.gz HEAD

include tests/tests.mk
include compiler/python/python.mk tests/serving/serving.mk tests/bench/bench.mk
-include $(LIBRARY_OBJECTS:.o=.d) $(CLI_OBJECTS:.o=.d)
