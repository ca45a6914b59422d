// A cache entry is read back exactly as it was written, or not at all. The input's first byte says
// what the rest is: an entry's whole file, damage to a good one, or the contents of a good one.
#include "runtime/cache.h"
#include "tests/fuzz/libfuzzer/target.h"

#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <unistd.h>

enum { WHOLE_FILE, DAMAGE, CONTENTS, MODES };

static const Hash key = {1, 2};
static const char sound[] = "the contents of an entry";
static char folder[] = "/dev/shm/tkc-fuzz-XXXXXX";

static void remove_folder(void) {
  cache_clear();
  rmdir(folder);
}

__attribute__((constructor)) static void make_folder(void) {
  EXPECT(mkdtemp(folder), folder);
  setenv("TKC_CACHE_DIR", folder, 1);
  atexit(remove_folder);
}

static int open_only_entry(void) {
  char pattern[sizeof folder + 2];
  glob_t found;
  snprintf(pattern, sizeof pattern, "%s/*", folder);
  EXPECT(!glob(pattern, 0, NULL, &found) && found.gl_pathc == 1, "one file for one entry");
  int file = open(found.gl_pathv[0], O_RDWR);
  globfree(&found);
  return file;
}

// Each pair of bytes is a place and what to write there; an odd last byte is a new length.
static void damage(int file, const uint8_t *data, size_t size) {
  for (; size >= 2; data += 2, size -= 2) EXPECT(pwrite(file, data + 1, 1, *data) == 1, folder);
  if (size) EXPECT(!ftruncate(file, *data), folder);
}

static bool holds(Bytes found, const void *contents, size_t size) {
  return found.size == size && !memcmp(found.data, contents, size) && !found.data[size];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!size--) return 0;
  int mode = *data % MODES;
  CacheKind kind = *data++ / MODES % 2 ? CACHE_NOTE : CACHE_CUBIN;
  const void *contents = mode == CONTENTS ? (const void *)data : sound;
  size_t bytes = mode == CONTENTS ? size : sizeof sound;
  cache_write(kind, key, contents, bytes);

  int file = open_only_entry();
  if (mode == DAMAGE) damage(file, data, size);
  if (mode == WHOLE_FILE)
    EXPECT(!ftruncate(file, 0) && write(file, data, size) == (ssize_t)size, folder);
  close(file);

  Bytes found;
  bool hit = cache_read(kind, key, &found);
  EXPECT(hit || (mode != CONTENTS && !found.data), "a good entry was missed");
  // A whole file may be a good entry of other contents, if the fuzzer has learnt its checksum.
  EXPECT(!hit || mode == WHOLE_FILE || holds(found, contents, bytes), "damage went unseen");
  free(found.data);
  EXPECT(cache_clear() == TK_OK && !cache_read(kind, key, &found), failure_message());
  return 0;
}
