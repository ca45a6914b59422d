// The fake NVRTC. It builds a shared object with g++, and keeps it under the hash of its text.
#include "tests/shim/calls.h"
#include "tests/shim/translate.h"

#define XXH_INLINE_ALL
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

enum { INVALID_OPTION = 5, COMPILATION = 6, INTERNAL_ERROR = 11 };

typedef struct {
  char *bytes;
  size_t length;
} Bytes;

typedef struct {
  char *source;
  Bytes text, log, object;
} Program;

typedef char Path[PATH_MAX];

static bool has_address_sanitizer(void) { return dlsym(RTLD_DEFAULT, "__asan_init"); }

// One text is built in up to four ways.
static int variant(void) { return 2 * !shim_explains() + has_address_sanitizer(); }

// A copy of this library whose name ends in 13 stands for that release.
static int major_version(void) {
  Dl_info library;
  if (!dladdr(major_version, &library)) abort();
  return shim_setting("TKC_SHIM_NVRTC", strcmp(strrchr(library.dli_fname, '.'), ".13") ? 12 : 13);
}

// The minor version keeps what is built here apart from real cubins in tkc's own cache.
int nvrtcVersion(int *major, int *minor) {
  PASS_ON(shim_enter(__func__));
  *major = major_version();
  *minor = 96 + variant();
  return 0;
}

// Release 13 lacks the last.
static const int archs[] = {121, 120, 110, 103, 100, 90, 89, 88, 87, 86, 80, 75, 70};

static int arch_count(void) { return (int)(sizeof archs / sizeof *archs) - (major_version() > 12); }

int nvrtcGetNumSupportedArchs(int *count) {
  PASS_ON(shim_enter(__func__));
  *count = arch_count();
  return 0;
}

int nvrtcGetSupportedArchs(int *supported) {
  PASS_ON(shim_enter(__func__));
  memcpy(supported, archs, arch_count() * sizeof *archs);
  return 0;
}

const char *nvrtcGetErrorString(int code) {
  switch (code) {
  case 0: return "NVRTC_SUCCESS";
  case 1: return "NVRTC_ERROR_OUT_OF_MEMORY";
  case INVALID_OPTION: return "NVRTC_ERROR_INVALID_OPTION";
  case COMPILATION: return "NVRTC_ERROR_COMPILATION";
  case INTERNAL_ERROR: return "NVRTC_ERROR_INTERNAL_ERROR";
  default: return "NVRTC_ERROR unknown";
  }
}

int nvrtcCreateProgram(Program **program, const char *source, const char *name, int header_count,
                       const char *const *headers, const char *const *header_names) {
  (void)name, (void)header_count, (void)headers, (void)header_names;
  PASS_ON(shim_enter(__func__));
  *program = shim_acquire(SHIM_PROGRAM, sizeof **program);
  (*program)->source = strdup(source);
  return 0;
}

int nvrtcDestroyProgram(Program **handle) {
  Program *program = *handle;
  *handle = NULL;
  if (shim_holds(SHIM_PROGRAM, program)) {
    free(program->source);
    free(program->text.bytes);
    free(program->log.bytes);
    free(program->object.bytes);
  }
  return shim_release(__func__, SHIM_PROGRAM, program);
}

static bool read_file(const char *path, Bytes *contents) {
  struct stat status;
  FILE *file = fopen(path, "rbe");
  if (!file) return false;
  if (fstat(fileno(file), &status) != 0 || !(contents->bytes = calloc(1, status.st_size + 1)))
    abort();
  contents->length = fread(contents->bytes, 1, status.st_size, file);
  fclose(file);
  return true;
}

static bool write_file(const char *path, const Bytes *contents) {
  FILE *file = fopen(path, "wbe");
  if (!file) return false;
  bool written = fwrite(contents->bytes, 1, contents->length, file) == contents->length;
  return fclose(file) == 0 && written;
}

static char *join(Path path, const char *stem, const char *ending) {
  if (snprintf(path, sizeof(Path), "%s%s", stem, ending) >= (int)sizeof(Path)) abort();
  return path;
}

static char *beside_library(Path path, const char *name) {
  Dl_info library;
  Path folder;
  if (!dladdr(beside_library, &library) || !realpath(library.dli_fname, folder)) abort();
  *strrchr(folder, '/') = 0;
  return join(path, folder, name);
}

// shim.mk has the other flags.
static bool run_compiler(char *source, char *object, const char *log) {
  Path kind, include, header, flags;
  beside_library(kind, has_address_sanitizer() ? "/address" : "/plain");
  join(flags, "@", join(header, kind, ".flags"));
  char *command[] = {
      "g++",
      flags,
      shim_explains() ? "-fno-sanitize-undefined-trap-on-error"
                      : "-fsanitize-undefined-trap-on-error",
      "-shared",
      "-nostdlib", // linking takes as long as compiling; modules.c loads the libraries instead
      "-fno-use-linker-plugin",
      "-I",
      beside_library(include, "/include"),
      "-include",
      shim_explains() ? "tests/shim/device.h" : join(header, kind, ".h"),
      "-o",
      object,
      source,
      "-lgcc",
      NULL};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT | O_TRUNC,
                                   0600);
  pid_t child;
  int status = posix_spawnp(&child, command[0], &actions, NULL, command, environ);
  posix_spawn_file_actions_destroy(&actions);
  return status == 0 && waitpid(child, &status, 0) == child && status == 0;
}

// Processes that build the same text at once each rename a file of their own into place.
static int build(Program *program, const char *stem) {
  Path source, object, own, log;
  char ending[32];
  snprintf(ending, sizeof ending, ".%d", gettid());
  join(own, stem, ending);
  if (!write_file(own, &program->text) || rename(own, join(source, stem, ".cpp")) != 0)
    return INTERNAL_ERROR;
  bool built = run_compiler(source, own, join(log, own, ".log"));
  read_file(log, &program->log);
  unlink(log);
  if (!built) return COMPILATION;
  return read_file(own, &program->object) && rename(own, join(object, stem, ".so")) == 0
             ? 0
             : INTERNAL_ERROR;
}

static void write_options(FILE *out, int count, const char *const *options, int *arch) {
  for (int i = 0; i < count; i++) {
    const char *option = options[i], *value = strchrnul(option, '=');
    if (strncmp(option, "-D", 2) == 0)
      fprintf(out, "#define %.*s %s\n", (int)(value - option - 2), option + 2,
              *value ? value + 1 : "1");
    if (strstr(option, "-arch") && strchr(value, '_')) *arch = atoi(strchr(value, '_') + 1);
  }
  fprintf(out, "#define __CUDA_ARCH__ %d0\nTK_SHIM_MODULE(%d)\n", *arch, *arch);
}

int nvrtcCompileProgram(Program *program, int option_count, const char *const *options) {
  PASS_ON(shim_enter(__func__));
  int arch = 75;
  FILE *out = open_memstream(&program->text.bytes, &program->text.length);
  write_options(out, option_count, options, &arch);
  translate(out, program->source);
  if (fclose(out) != 0 || !program->text.bytes) return INTERNAL_ERROR;
  if (arch < 75 || arch > 121) return INVALID_OPTION;

  Path folder, stem, object;
  const char *cache = getenv("TKC_SHIM_CACHE") ?: beside_library(folder, "/objects");
  mkdir(cache, 0700);
  char name[32];
  snprintf(name, sizeof name, "/%016llx",
           (unsigned long long)XXH64(program->text.bytes, program->text.length, variant()));
  join(stem, cache, name);
  return read_file(join(object, stem, ".so"), &program->object) ? 0 : build(program, stem);
}

static int give_size(const char *function, size_t *size, size_t bytes) {
  PASS_ON(shim_enter(function));
  *size = bytes;
  return 0;
}

static int give(const char *function, char *to, const Bytes *from, bool is_text) {
  PASS_ON(shim_enter(function));
  if (from->length) memcpy(to, from->bytes, from->length);
  if (is_text) to[from->length] = 0;
  return 0;
}

int nvrtcGetProgramLogSize(const Program *program, size_t *size) {
  return give_size(__func__, size, program->log.length + 1);
}

int nvrtcGetProgramLog(const Program *program, char *log) {
  return give(__func__, log, &program->log, true);
}

int nvrtcGetCUBINSize(const Program *program, size_t *size) {
  return give_size(__func__, size, program->object.length);
}

int nvrtcGetCUBIN(const Program *program, char *cubin) {
  return give(__func__, cubin, &program->object, false);
}

// The "PTX" is the C++ that was compiled.
int nvrtcGetPTXSize(const Program *program, size_t *size) {
  return give_size(__func__, size, program->text.length + 1);
}

int nvrtcGetPTX(const Program *program, char *ptx) {
  return give(__func__, ptx, &program->text, true);
}
