#include "runtime/nvrtc_library.h"

#include "runtime/base/text.h"
#include "runtime/driver.h"
#include "runtime/hash.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OLDEST_NVRTC = 12000, OLDEST_ARCH_OF_13 = 75, MAX_FOLDERS = 16, NVRTC_OUT_OF_MEMORY = 1 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // guards changes to these
static _Atomic(const Nvrtc *) loaded;
static char *added_folders[MAX_FOLDERS];
static int added_count;

static const char *const toolkit_variables[] = {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"};

tk_status nvrtc_check(const Nvrtc *nvrtc, const CallSite *site, int code, const char *log) {
  if (!code) return TK_OK;
  return call_failed(site, code == NVRTC_OUT_OF_MEMORY ? TK_ERROR_OUT_OF_MEMORY : TK_ERROR_COMPILE,
                     code, nvrtc->nvrtcGetErrorString(code), log && *log ? log : "it left no log");
}

// ---- Whether one fits: TK_ERROR_LIBRARY says why it does not ----

typedef struct {
  int arch;
  bool runs_here;
  const Nvrtc *found;
} NvrtcChoice;

bool driver_accepts(int nvrtc_version) {
  int version = driver_version();
  return !version || nvrtc_version / 1000 <= version / 1000;
}

static tk_status check_arch(const Nvrtc *nvrtc, int arch) {
  int count;
  TRY(NVRTC(nvrtc, nvrtcGetNumSupportedArchs, &count));
  int archs[count + 1];
  TRY(NVRTC(nvrtc, nvrtcGetSupportedArchs, archs));
  for (int i = 0; i < count; i++)
    if (archs[i] == arch) return TK_OK;
  return fail(TK_ERROR_LIBRARY, "%s is NVRTC %d.%d, which cannot compile for sm_%d", nvrtc->path,
              nvrtc->version / 1000, nvrtc->version % 1000 / 10, arch);
}

static tk_status check_fit(const Nvrtc *nvrtc, const NvrtcChoice *choice) {
  int major = nvrtc->version / 1000, minor = nvrtc->version % 1000 / 10;
  if (nvrtc->version < OLDEST_NVRTC)
    return fail(TK_ERROR_LIBRARY, "%s is too old: it is NVRTC %d.%d, and tkc needs 12.0",
                nvrtc->path, major, minor);
  if (choice->runs_here && !driver_accepts(nvrtc->version))
    return fail(TK_ERROR_LIBRARY,
                "%s is NVRTC %d.%d, whose code needs a driver of CUDA %d, but this one is of %d.%d",
                nvrtc->path, major, minor, major, driver_version() / 1000,
                driver_version() % 1000 / 10);
  return choice->arch ? check_arch(nvrtc, choice->arch) : TK_OK;
}

// NVRTC asks for its companion by name alone, which fails outside the loader's path.
static void open_builtins(const char *library, int major, int minor) {
  char path[PATH_MAX];
  const char *slash = strrchr(library, '/');
  snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%d.%d",
           slash ? (int)(slash + 1 - library) : 0, library, major, minor);
  dlopen(path, RTLD_NOW);
}

static tk_status adopt(void *library, NvrtcChoice *choice) {
#define NVRTC_SYMBOL(result, name, ...) #name,
  static const char *const symbols[] = {NVRTC_FUNCTIONS(NVRTC_SYMBOL)};
  struct link_map *map;
  int major, minor;
  dlinfo(library, RTLD_DI_LINKMAP, &map);
  Nvrtc nvrtc = {.path = map->l_name, .next = loaded};
  TRY(find_functions(library, nvrtc.path, symbols, COUNT_OF(symbols), &nvrtc));
  TRY(NVRTC(&nvrtc, nvrtcVersion, &major, &minor));
  nvrtc.version = 1000 * major + 10 * minor;
  TRY(check_fit(&nvrtc, choice));
  Nvrtc *kept = malloc(sizeof *kept);
  if (!kept) return out_of_host_memory();
  *kept = nvrtc;
  open_builtins(nvrtc.path, major, minor);
  loaded = choice->found = kept;
  return TK_OK;
}

// One that stayed open would answer to the name of every other of its major release.
static tk_status adopt_or_close(void *library, NvrtcChoice *choice) {
  tk_status status = adopt(library, choice);
  if (status != TK_OK) dlclose(library);
  return status;
}

// ---- Searching ----

typedef LIST(const char *) Folders; // null stands for the loader's path

static Folders folders_to_search(Arena *arena) {
  Folders folders = {0};
  for (int i = 0; i < added_count; i++) PUSH(arena, folders, added_folders[i]);
  char *rest = JOIN(arena, getenv("TKC_NVRTC_FOLDERS") ?: "");
  for (const char *folder; (folder = strsep(&rest, ":"));)
    if (*folder) PUSH(arena, folders, folder);
  PUSH(arena, folders, NULL);
  for (int i = 0; i < COUNT_OF(toolkit_variables); i++)
    if (switched_on(toolkit_variables[i])) PUSH(arena, folders, getenv(toolkit_variables[i]));
  PUSH(arena, folders, "/usr/local/cuda");
  PUSH(arena, folders, "/opt/cuda");
  char program[PATH_MAX] = "";
  if (readlink("/proc/self/exe", program, sizeof program - 1) > 0)
    PUSH(arena, folders, arena_printf(arena, "%s/nvidia", dirname(program)));
  return folders;
}

static void *open_in(Arena *arena, const char *folder, int major) {
  static const char *const inside[] = {"", "/lib64", "/lib", "/cu13/lib", "/cuda_nvrtc/lib"};
  if (!folder) return dlopen(arena_printf(arena, "libnvrtc.so.%d", major), RTLD_NOW);
  void *library = NULL;
  for (int i = 0; i < COUNT_OF(inside) && !library; i++)
    library =
        dlopen(arena_printf(arena, "%s%s/libnvrtc.so.%d", folder, inside[i], major), RTLD_NOW);
  return library;
}

static bool wants_13(const NvrtcChoice *choice) {
  return driver_accepts(13000) && (!choice->arch || choice->arch >= OLDEST_ARCH_OF_13);
}

static const char *cure(const NvrtcChoice *choice) {
  return wants_13(choice)
             ? "Install the CUDA 13 toolkit, or `pip install --upgrade nvidia-cuda-nvrtc`"
             : "Install a CUDA 12 toolkit, or `pip install --upgrade nvidia-cuda-nvrtc-cu12`";
}

static tk_status search(Arena *arena, void *context) {
  NvrtcChoice *choice = context;
  Folders folders = folders_to_search(arena);
  Text misfits = {.arena = arena}, places = {.arena = arena};
  for (int i = 0, major = wants_13(choice) ? 13 : 12; i < 2; i++, major = 12 + 13 - major)
    FOR_EACH (folder, folders) {
      void *library = open_in(arena, *folder, major);
      if (!library) continue;
      tk_status status = adopt_or_close(library, choice);
      if (status != TK_ERROR_LIBRARY) return status;
      if (!strstr(text_string(&misfits), failure_message()))
        text_printf(&misfits, "; %s", failure_message());
    }
  if (misfits.length)
    return fail(TK_ERROR_LIBRARY, "no installed NVRTC fits: %s. %s", misfits.bytes + 2,
                cure(choice));
  FOR_EACH (folder, folders) text_printf(&places, ", %s", *folder ? *folder : "the loader's path");
  return fail(TK_ERROR_LIBRARY,
              "NVRTC (libnvrtc.so.13 or .12) is not in any of: %s. %s, or set TKC_NVRTC to the "
              "library's path",
              places.bytes + 2, cure(choice));
}

static tk_status take_named(const char *path, NvrtcChoice *choice) {
  void *library = dlopen(path, RTLD_NOW);
  if (!library)
    return fail(TK_ERROR_LIBRARY, "NVRTC does not load from TKC_NVRTC=%s: %s", path, dlerror());
  tk_status status = adopt_or_close(library, choice);
  if (status != TK_ERROR_LIBRARY) return status;
  return fail(status, "%s. %s, and unset TKC_NVRTC", failure_message(), cure(choice));
}

static tk_status choose(NvrtcChoice *choice) {
  for (const Nvrtc *nvrtc = loaded; nvrtc; nvrtc = nvrtc->next) {
    tk_status status = check_fit(nvrtc, choice);
    if (status == TK_OK) choice->found = nvrtc;
    if (status != TK_ERROR_LIBRARY) return status;
  }
  if (switched_on("TKC_NVRTC")) return take_named(getenv("TKC_NVRTC"), choice);
  Arena arena = {0};
  tk_status status = arena_run(&arena, search, choice);
  arena_free(&arena);
  return status;
}

tk_status nvrtc_choose(int arch, bool runs_here, const Nvrtc **nvrtc) {
  NvrtcChoice choice = {arch, runs_here, NULL};
  pthread_mutex_lock(&lock);
  tk_status status = choose(&choice);
  pthread_mutex_unlock(&lock);
  *nvrtc = choice.found;
  return status;
}

bool nvrtc_is_loaded(void) { return loaded; }

// ---- Where to look ----

static tk_status add_folder(const char *folder) {
  for (int i = 0; i < added_count; i++)
    if (!strcmp(added_folders[i], folder)) return TK_OK;
  if (added_count == MAX_FOLDERS)
    return fail(TK_ERROR_ARGUMENT, "at most %d folders can be searched for NVRTC", MAX_FOLDERS);
  if (!(added_folders[added_count] = strdup(folder))) return out_of_host_memory();
  added_count++;
  return TK_OK;
}

tk_status nvrtc_add_folder(const char *folder) {
  pthread_mutex_lock(&lock);
  tk_status status = add_folder(folder);
  pthread_mutex_unlock(&lock);
  return status;
}

uint64_t nvrtc_search_hash(void) {
  Hash hash = hash_string(hash_string((Hash){0}, getenv("TKC_NVRTC")), getenv("LD_LIBRARY_PATH"));
  hash = hash_string(hash, getenv("TKC_NVRTC_FOLDERS"));
  for (int i = 0; i < COUNT_OF(toolkit_variables); i++)
    hash = hash_string(hash, getenv(toolkit_variables[i]));
  pthread_mutex_lock(&lock);
  for (int i = 0; i < added_count; i++) hash = hash_string(hash, added_folders[i]);
  pthread_mutex_unlock(&lock);
  return hash.low;
}
