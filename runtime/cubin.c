// A cubin's key holds NVRTC's version, but loading NVRTC to ask for it takes longer than all the
// rest of a cache hit. So the cache also keeps a note of the NVRTC that was last found. The note
// is believed while the search would go the same way and that file is unchanged, and on a machine
// with no NVRTC at all, which can then run from a cache that was filled elsewhere.
#include "runtime/cubin.h"

#include "runtime/cache.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
  int64_t version;
  Hash stamp;
  char path[1024];
} NvrtcNote;

static Hash note_key(void) { return hash_string((Hash){0}, "NVRTC note, version 1"); }

static Hash stamp_file(Hash hash, const char *path) {
  struct stat file = {0};
  stat(path, &file);
  int64_t facts[] = {file.st_ino, file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
  return hash_bytes(hash, facts, sizeof facts);
}

static Hash stamp_of(const char *path) {
  return stamp_file(stamp_file((Hash){nvrtc_search_hash(), 0}, "/etc/ld.so.cache"), path);
}

static NvrtcNote read_note(void) {
  NvrtcNote note = {0};
  Bytes found;
  if (cache_read(CACHE_NOTE, note_key(), &found) && found.size == sizeof note)
    memcpy(&note, found.data, sizeof note);
  free(found.data);
  return note;
}

static bool is_current(const NvrtcNote *note) {
  Hash stamp = stamp_of(note->path);
  return note->version && !memcmp(&stamp, &note->stamp, sizeof stamp);
}

static void renew_note(const NvrtcNote *old, int version, const char *path) {
  NvrtcNote note = {.version = version, .stamp = stamp_of(path)};
  snprintf(note.path, sizeof note.path, "%s", path);
  if (memcmp(&note, old, sizeof note) != 0) cache_write(CACHE_NOTE, note_key(), &note, sizeof note);
}

static Hash key_of(const NvrtcCompilation *compilation, const char *release, int64_t version) {
  int64_t numbers[] = {version, compilation->arch, compilation->arch_specific,
                       compilation->generated};
  Hash key = hash_bytes(hash_string((Hash){0}, release), numbers, sizeof numbers);
  key = hash_string(hash_string(key, compilation->source), compilation->name);
  for (const char *const *option = compilation->options; option && *option; option++)
    key = hash_string(key, *option);
  return key;
}

// The key cannot cover other files.
static bool may_include(const NvrtcCompilation *compilation) {
  for (const char *const *option = compilation->options; option && *option; option++)
    if (strstr(*option, "include")) return true;
  return !compilation->generated && strstr(compilation->source, "include");
}

tk_status cubin_of(const NvrtcCompilation *compilation, const char *release, Bytes *cubin) {
  if (may_include(compilation)) return nvrtc_compile(compilation, cubin);
  NvrtcNote note = read_note();
  Hash noted_key = key_of(compilation, release, note.version);
  bool usable = !compilation->runs_here || driver_accepts((int)note.version);
  if (usable && !nvrtc_is_loaded() && is_current(&note) &&
      cache_read(CACHE_CUBIN, noted_key, cubin))
    return TK_OK;

  const Nvrtc *nvrtc;
  tk_status status = nvrtc_choose(compilation->arch, compilation->runs_here, &nvrtc);
  if (status == TK_ERROR_LIBRARY && usable && cache_read(CACHE_CUBIN, noted_key, cubin))
    return TK_OK;
  TRY(status);
  renew_note(&note, nvrtc->version, nvrtc->path);
  Hash key = key_of(compilation, release, nvrtc->version);
  if (cache_read(CACHE_CUBIN, key, cubin)) return TK_OK;
  TRY(nvrtc_compile(compilation, cubin));
  if (compilation->compiled) *compilation->compiled = true;
  cache_write(CACHE_CUBIN, key, cubin->data, cubin->size);
  return TK_OK;
}

// ---- Side by side ----

enum { MOST_THREADS = 16 };

typedef struct {
  const NvrtcCompilation *compilations;
  int count;
  const char *release;
  Bytes *cubins;
  atomic_int next;
} Queue;

static void *work_through(void *argument) {
  Queue *queue = argument;
  for (int i; (i = queue->next++) < queue->count;)
    if (cubin_of(&queue->compilations[i], queue->release, &queue->cubins[i]) != TK_OK) break;
  return NULL;
}

// An error's message belongs to its thread, so the caller's repeats whatever another has failed at.
tk_status cubins_of(const NvrtcCompilation *compilations, int count, const char *release,
                    Bytes *cubins) {
  Queue queue = {compilations, count, release, .cubins = cubins};
  pthread_t threads[MOST_THREADS];
  int started = 0;
  long wanted = count > 1 ? sysconf(_SC_NPROCESSORS_ONLN) : 0;
  for (int i = 0; i < count; i++) cubins[i] = (Bytes){0};
  while (started < wanted && started < count && started < MOST_THREADS &&
         !pthread_create(&threads[started], NULL, work_through, &queue))
    started++;
  while (started) pthread_join(threads[--started], NULL);
  for (int i = 0; i < count; i++)
    if (!cubins[i].data) TRY(cubin_of(&compilations[i], release, &cubins[i]));
  return TK_OK;
}
