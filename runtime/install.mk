# The library, and installing it: `make install`, `make uninstall` and `make dist`.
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
libraries: $(BUILD)/libtkc.a $(BUILD)/libtkc.so

# It is embedded with .incbin, which the dependency files do not see.
$(BUILD)/compiler/api/aot/launcher.o: compiler/api/aot/launcher.inc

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

uninstall:
	rm -f '$(DESTDIR)$(BINDIR)/tkc' '$(DESTDIR)$(MANDIR)/man1/tkc.1' \
		$(foreach name,$(notdir $(HEADERS)),'$(DESTDIR)$(INCLUDEDIR)/$(name)') \
		$(foreach name,libtkc.a libtkc.so $(SONAME) libtkc.so.$(VERSION) pkgconfig/tkc.pc, \
		'$(DESTDIR)$(LIBDIR)/$(name)')

# The sources as last committed.
dist:
	@mkdir -p $(BUILD)
	git archive --prefix=tkc-$(VERSION)/ -o $(BUILD)/tkc-$(VERSION).tar.gz HEAD
