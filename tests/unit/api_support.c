#include "tests/unit/api_support.h"

#include <dlfcn.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

const char test_kernels[] =
    "kernel scale(a: f32, x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = a * x[m, n] }\n"
    "kernel gather(x: f32[N], ids: i32[M]) -> (y: f32[M]) { y[i] = x[ids[i]] }\n"
    "kernel reverse(inout a: f32[N]) { a[i] = a[N - 1 - i] }\n";

static char folder[PATH_MAX];
static tk_program *programs[64];
static struct {
  int device;
  void *memory;
} uploads[64];
static int program_count, upload_count;

void expect_status(tk_status got, tk_status wanted, const char *words, const char *file, int line) {
  if (got != wanted || !strstr(tk_last_error(), words))
    ck_abort_msg("%s:%d: wanted status %d and \"%s\", but got %d and \"%.1000s\"", file, line,
                 wanted, words, got, tk_last_error());
}

tk_kernel *kernel_of(const char *source, const char *name) {
  tk_kernel *kernel;
  ck_assert_int_lt(program_count, COUNT_OF(programs));
  OK(tk_program_create(source, "test.tk", NULL, &programs[program_count]));
  OK(tk_program_kernel(programs[program_count++], name, &kernel));
  return kernel;
}

void *upload(int device, const void *data, size_t bytes) {
  void *memory;
  ck_assert_int_lt(upload_count, COUNT_OF(uploads));
  OK(tk_device_alloc(device, bytes, &memory));
  OK(data ? tk_copy_to_device(device, memory, data, bytes, NULL)
          : tk_device_fill(device, memory, 0, bytes, NULL));
  OK(tk_wait(device, NULL));
  uploads[upload_count].device = device;
  return uploads[upload_count++].memory = memory;
}

void expect_floats(int device, const void *memory, const float *expected, int count) {
  float found[count];
  OK(tk_copy_to_host(device, found, memory, sizeof found, NULL));
  for (int i = 0; i < count; i++)
    if (found[i] != expected[i]) ck_abort_msg("element %d is %g, not %g", i, found[i], expected[i]);
}

void start_api_test(void) {
  char cache[PATH_MAX + 8];
  snprintf(folder, sizeof folder, "%s/tkc-test-XXXXXX", P_tmpdir);
  ck_assert_ptr_nonnull(mkdtemp(folder));
  snprintf(cache, sizeof cache, "%s/cache", folder);
  setenv("TKC_CACHE_DIR", cache, 1);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
  (void)facts, (void)kind, (void)place;
  return remove(path);
}

void end_api_test(void) {
  for (int i = 0; i < upload_count; i++) tk_device_free(uploads[i].device, uploads[i].memory);
  for (int i = 0; i < program_count; i++) tk_program_destroy(programs[i]);
  upload_count = program_count = 0;
  nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *test_folder(void) { return folder; }

void *driver_symbol(const char *name) {
  void *symbol = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (!symbol) ck_abort_msg("the driver lacks %s", name);
  return symbol;
}

// Once a library is loaded, it answers to its soname.
void use_shim(void) {
  ck_assert_msg(dlopen(BUILD_DIR "/shim/libcuda.so.1", RTLD_NOW), "%s", dlerror());
  setenv("TKC_NVRTC", BUILD_DIR "/shim/libnvrtc.so", 1);
}

TCase *add_api_case(Suite *suite, const char *name, bool on_shim) {
  TCase *tests = tcase_create(name);
  tcase_add_checked_fixture(tests, start_api_test, end_api_test);
  if (on_shim) tcase_add_checked_fixture(tests, use_shim, NULL);
  suite_add_tcase(suite, tests);
  return tests;
}
