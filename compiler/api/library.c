// The calls of tkc.h that belong to no handle, and the helpers that all the others share.
#include "compiler/api/program.h"
#include "runtime/cache.h"
#include "runtime/faults.h"
#include "runtime/nvrtc.h"

#include <stdio.h>
#include <string.h>

const char *tk_version(void) { return TK_VERSION; }
const char *tk_last_error(void) { return failure_message(); }
int tk_last_cuda_code(void) { return failed_call_code(); }
bool tk_last_error_is_foreign(void) { return failure_is_foreign(); }
void tk_free(void *text) { free(text); }

tk_status tk_nvrtc_version(int *version, const char **path) {
  REQUIRE(version);
  Gpu gpu = {0};
  const Nvrtc *nvrtc;
  if (driver_is_usable()) TRY(gpu_describe(0, &gpu));
  TRY(nvrtc_choose(gpu.arch, true, &nvrtc));
  *version = nvrtc->version;
  if (path) *path = nvrtc->path;
  return TK_OK;
}

tk_status tk_nvrtc_search(const char *folder) {
  REQUIRE(folder);
  return nvrtc_add_folder(folder);
}

tk_status tk_cache_describe(tk_cache_info *info) {
  CacheUse use;
  REQUIRE(info);
  TRY(cache_describe(&use));
  tk_cache_info ours = {.entries = use.cubins,
                        .bytes = use.bytes,
                        .byte_limit = use.byte_limit,
                        .tuning_records = use.tunings,
                        .unmigrated_records = use.old_tunings};
  snprintf(ours.directory, sizeof ours.directory, "%s", use.directory);
  return write_struct(info, &ours, sizeof ours, "tk_cache_info");
}

tk_status tk_cache_clear(void) { return cache_clear(); }

tk_status with_arena(tk_status (*work)(Arena *arena, void *context), void *context) {
  Arena arena = {0};
  tk_status status = arena_run(&arena, work, context);
  arena_free(&arena);
  return status;
}

static tk_status size_of_struct(const void *theirs, const char *name, size_t *size) {
  *size = *(const size_t *)theirs;
  if (*size >= sizeof(size_t)) return TK_OK;
  return fail(TK_ERROR_ARGUMENT, "set struct_size to sizeof(%s)", name);
}

tk_status read_struct(void *ours, size_t our_size, const void *theirs, const char *name) {
  size_t size;
  if (!theirs) return TK_OK;
  TRY(size_of_struct(theirs, name, &size));
  for (size_t i = our_size; i < size; i++)
    if (((const char *)theirs)[i])
      return fail(TK_ERROR_ARGUMENT, "%s sets a member that libtkc " TK_VERSION " lacks", name);
  memcpy(ours, theirs, size < our_size ? size : our_size);
  return TK_OK;
}

tk_status write_struct(void *theirs, const void *ours, size_t our_size, const char *name) {
  size_t size;
  TRY(size_of_struct(theirs, name, &size));
  memset(theirs, 0, size);
  memcpy(theirs, ours, size < our_size ? size : our_size);
  *(size_t *)theirs = size;
  return TK_OK;
}
