#include "runtime/nvrtc.h"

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
#include <string.h>
#include <unistd.h>

enum { OLDEST_NVRTC = 12000, MAX_FOLDERS = 16, NVRTC_OUT_OF_MEMORY = 1 };

typedef struct NvrtcProgram *Program;

#define NVRTC_FUNCTIONS(X)                                                                         \
  X(int, nvrtcVersion, int *, int *)                                                               \
  X(const char *, nvrtcGetErrorString, int)                                                        \
  X(int, nvrtcCreateProgram, Program *, const char *, const char *, int, void *, void *)           \
  X(int, nvrtcDestroyProgram, Program *)                                                           \
  X(int, nvrtcCompileProgram, Program, int, const char *const *)                                   \
  X(int, nvrtcGetProgramLogSize, Program, size_t *)                                                \
  X(int, nvrtcGetProgramLog, Program, char *)                                                      \
  X(int, nvrtcGetCUBINSize, Program, size_t *)                                                     \
  X(int, nvrtcGetCUBIN, Program, char *)                                                           \
  X(int, nvrtcGetPTXSize, Program, size_t *)                                                       \
  X(int, nvrtcGetPTX, Program, char *)

#define NVRTC_POINTER(result, name, ...) result (*name)(__VA_ARGS__);
#define NVRTC_SYMBOL(result, name, ...) #name,
#define NVRTC(function, ...) check(CALL_SITE(function), nvrtc.function(__VA_ARGS__), NULL)

// `lock` guards these until `loaded` is set; then `nvrtc` never changes.
static struct {
  NVRTC_FUNCTIONS(NVRTC_POINTER)
  int version;
  const char *path;
} nvrtc;
static char *added_folders[MAX_FOLDERS];
static int added_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool loaded;

static const char *const toolkit_variables[] = {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"};

static tk_status check(const CallSite *site, int code, const char *log) {
  if (!code) return TK_OK;
  return call_failed(site, code == NVRTC_OUT_OF_MEMORY ? TK_ERROR_OUT_OF_MEMORY : TK_ERROR_COMPILE,
                     code, nvrtc.nvrtcGetErrorString(code), log && *log ? log : "it left no log");
}

// ---- Finding it ----

// A driver runs the cubins of its own major release and of older ones.
static int preferred_major(void) { return driver_is_usable() && driver.version < 13000 ? 12 : 13; }

static void *open_in(Arena *arena, const char *folder, int major) {
  static const char *const inside[] = {"", "/lib64", "/lib", "/cu13/lib", "/cuda_nvrtc/lib"};
  void *library = NULL;
  for (int i = 0; i < COUNT_OF(inside) && !library; i++)
    library =
        dlopen(arena_printf(arena, "%s%s/libnvrtc.so.%d", folder, inside[i], major), RTLD_NOW);
  return library;
}

static tk_status search(Arena *arena, void *result) {
  void **library = result;
  LIST(const char *) folders = {0}; // null stands for the loader's path
  for (int i = 0; i < added_count; i++) PUSH(arena, folders, added_folders[i]);
  PUSH(arena, folders, NULL);
  for (int i = 0; i < COUNT_OF(toolkit_variables); i++)
    if (switched_on(toolkit_variables[i])) PUSH(arena, folders, getenv(toolkit_variables[i]));
  PUSH(arena, folders, "/usr/local/cuda");
  PUSH(arena, folders, "/opt/cuda");
  char program[PATH_MAX] = "";
  if (readlink("/proc/self/exe", program, sizeof program - 1) > 0)
    PUSH(arena, folders, arena_printf(arena, "%s/nvidia", dirname(program)));

  int majors[] = {preferred_major(), preferred_major() == 13 ? 12 : 13};
  for (int i = 0; i < COUNT_OF(majors); i++)
    FOR_EACH (folder, folders) {
      *library = *folder ? open_in(arena, *folder, majors[i])
                         : dlopen(arena_printf(arena, "libnvrtc.so.%d", majors[i]), RTLD_NOW);
      if (*library) return TK_OK;
    }
  Text places = {.arena = arena};
  FOR_EACH (folder, folders) text_printf(&places, ", %s", *folder ? *folder : "the loader's path");
  return fail(TK_ERROR_LIBRARY,
              "NVRTC (libnvrtc.so.13 or .12) is not in any of: %s. Install the CUDA toolkit or "
              "the nvidia-cuda-nvrtc wheel, or set TKC_NVRTC to the library's path",
              places.bytes + 2);
}

static tk_status open_library(void **library) {
  const char *chosen = getenv("TKC_NVRTC");
  if (chosen && *chosen) {
    if ((*library = dlopen(chosen, RTLD_NOW))) return TK_OK;
    return fail(TK_ERROR_LIBRARY, "NVRTC does not load from TKC_NVRTC=%s: %s", chosen, dlerror());
  }
  Arena arena = {0};
  tk_status status = arena_run(&arena, search, library);
  arena_free(&arena);
  return status;
}

// NVRTC asks for its companion by name alone, which fails outside the loader's path.
static void open_builtins(int major, int minor) {
  char path[PATH_MAX];
  const char *slash = strrchr(nvrtc.path, '/');
  snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%d.%d",
           slash ? (int)(slash + 1 - nvrtc.path) : 0, nvrtc.path, major, minor);
  dlopen(path, RTLD_NOW);
}

static tk_status load(void) {
  static const char *const symbols[] = {NVRTC_FUNCTIONS(NVRTC_SYMBOL)};
  void *library = NULL;
  struct link_map *map;
  int major, minor;
  TRY(open_library(&library));
  dlinfo(library, RTLD_DI_LINKMAP, &map);
  nvrtc.path = map->l_name;
  TRY(find_functions(library, nvrtc.path, symbols, COUNT_OF(symbols), &nvrtc));
  TRY(NVRTC(nvrtcVersion, &major, &minor));
  nvrtc.version = 1000 * major + 10 * minor;
  if (nvrtc.version < OLDEST_NVRTC)
    return fail(TK_ERROR_LIBRARY, "%s is too old: it is NVRTC %d.%d, and tkc needs 12.0",
                nvrtc.path, major, minor);
  open_builtins(major, minor);
  loaded = true;
  return TK_OK;
}

static tk_status start(void) {
  if (loaded) return TK_OK;
  pthread_mutex_lock(&lock);
  tk_status status = loaded ? TK_OK : load();
  pthread_mutex_unlock(&lock);
  return status;
}

bool nvrtc_is_loaded(void) { return loaded; }

tk_status nvrtc_describe(int *version, const char **path) {
  TRY(start());
  *version = nvrtc.version;
  if (path) *path = nvrtc.path;
  return TK_OK;
}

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
  for (int i = 0; i < COUNT_OF(toolkit_variables); i++)
    hash = hash_string(hash, getenv(toolkit_variables[i]));
  pthread_mutex_lock(&lock);
  for (int i = 0; i < added_count; i++) hash = hash_string(hash, added_folders[i]);
  pthread_mutex_unlock(&lock);
  return hash.low + preferred_major();
}

// ---- Compiling ----

static tk_status report_log(Program program, const CallSite *site, int code) {
  size_t size;
  Bytes log = {0};
  if (!nvrtc.nvrtcGetProgramLogSize(program, &size) && bytes_make(size, &log) == TK_OK)
    nvrtc.nvrtcGetProgramLog(program, log.data);
  for (size = log.data ? strlen(log.data) : 0; size && log.data[size - 1] == '\n';)
    log.data[--size] = 0;
  tk_status status = check(site, code, log.data);
  free(log.data);
  return status;
}

static tk_status run_compiler(Program program, const Compilation *compilation) {
  int given = 0, count = 0;
  while (compilation->options && compilation->options[given]) given++;
  const char *options[given + 7];
  char arch[48];
  snprintf(arch, sizeof arch, "--gpu-architecture=sm_%d%s", compilation->arch,
           compilation->arch_specific ? "a" : "");
  options[count++] = arch;
  options[count++] = "--modify-stack-limit=false";
  if (nvrtc.version >= 12090) options[count++] = "--no-cache"; // else it would start the driver
  if (compilation->generated) {
    options[count++] = "--std=c++17";
    options[count++] = "--fmad=false";
    options[count++] = "-default-device"; // else it takes a generic lambda for host code
    if (nvrtc.version >= 12040) options[count++] = "-minimal";
  }
  for (int i = 0; i < given; i++) options[count++] = compilation->options[i];
  int code = nvrtc.nvrtcCompileProgram(program, count, options);
  return code ? report_log(program, CALL_SITE(nvrtcCompileProgram), code) : TK_OK;
}

static tk_status build(Program program, const Compilation *compilation, Bytes *code) {
  size_t size;
  TRY(run_compiler(program, compilation));
  if (compilation->ptx) {
    TRY(NVRTC(nvrtcGetPTXSize, program, &size));
    TRY(bytes_make(size - 1, code));
    return NVRTC(nvrtcGetPTX, program, code->data);
  }
  TRY(NVRTC(nvrtcGetCUBINSize, program, &size));
  if (!size) return fail(TK_ERROR_COMPILE, "NVRTC makes no cubin with these options");
  TRY(bytes_make(size, code));
  return NVRTC(nvrtcGetCUBIN, program, code->data);
}

tk_status nvrtc_compile(const Compilation *compilation, Bytes *code) {
  Program program;
  *code = (Bytes){0};
  TRY(start());
  TRY(NVRTC(nvrtcCreateProgram, &program, compilation->source, compilation->name, 0, NULL, NULL));
  tk_status status = build(program, compilation, code);
  int destroyed = nvrtc.nvrtcDestroyProgram(&program);
  if (status == TK_OK) status = check(CALL_SITE(nvrtcDestroyProgram), destroyed, NULL);
  if (status != TK_OK) {
    free(code->data);
    *code = (Bytes){0};
  }
  return status;
}
