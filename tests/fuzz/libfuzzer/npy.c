// Any bytes as a .npy file are either refused by name, or read and then survive a round trip.
//
// The command exits at a fault and never frees, so this stands in for its files and reports.
#include "compiler/cli/npy.h"
#include "compiler/cli/files.h"
#include "compiler/cli/report.h"
#include "runtime/base/text.h"
#include "tests/fuzz/libfuzzer/target.h"

#include <string.h>

static const char file_name[] = "fuzzed.npy";
static Arena arena;
static FileBytes disk;

void *allocate(size_t count, size_t bytes_each) {
  EXPECT(!bytes_each || count <= (2 * disk.length + 1024) / bytes_each, "more than the file holds");
  return arena_alloc(&arena, count * bytes_each);
}

#define FORMAT_INTO(text, form)                                                                    \
  Text text = {.arena = &arena};                                                                   \
  va_list values;                                                                                  \
  va_start(values, form);                                                                          \
  text_vprintf(&text, form, values);                                                               \
  va_end(values)

char *format(const char *form, ...) {
  FORMAT_INTO(text, form);
  return (char *)text_string(&text);
}

void stop(ExitStatus status, const char *form, ...) {
  FORMAT_INTO(message, form);
  EXPECT(status == EXIT_FAULT && strstr(text_string(&message), file_name), text_string(&message));
  arena_abandon(&arena, TK_ERROR_ARGUMENT);
}

void require(tk_status status) { EXPECT(status == TK_OK, tk_last_error()); }

FileBytes read_file(const char *path, size_t limit) {
  (void)path, (void)limit;
  return (FileBytes){memcpy(allocate(disk.length + 1, 1), disk.bytes, disk.length), disk.length};
}

void stage_file(const char *path, FileBytes head, FileBytes body) {
  (void)path;
  disk = (FileBytes){arena_alloc(&arena, head.length + body.length), head.length + body.length};
  memcpy(mempcpy(disk.bytes, head.bytes, head.length), body.bytes, body.length);
}

static tk_status read_twice(Arena *own, void *was_read) {
  (void)own;
  Array first = npy_read(file_name);
  *(bool *)was_read = true;
  npy_write(file_name, &first);
  Array second = npy_read(file_name);
  EXPECT(!strcmp(spell_shape(&first), spell_shape(&second)), spell_shape(&second));
  EXPECT(!memcmp(first.data, second.data, array_bytes(&first)), "the elements changed");
  return TK_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bool was_read = false;
  disk = (FileBytes){(char *)data, size};
  tk_status status = arena_run(&arena, read_twice, &was_read);
  EXPECT(was_read == (status == TK_OK), "what was written could not be read");
  arena_free(&arena);
  return 0;
}
