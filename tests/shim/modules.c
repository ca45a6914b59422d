// The fake driver's modules and launches. A "cubin" is a shared object that the fake NVRTC built.
#include "tests/shim/calls.h"
#include "tests/shim/grid.h"

#include <dlfcn.h>
#include <elf.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };

typedef struct Function {
  struct Function *next;
  const ShimKernel *kernel;
  unsigned long long context;
  int opted_bytes;
  char name[];
} Function;

typedef struct {
  int file; // stays open, so that no other module gets the same path
  void *library;
  unsigned long long context;
  Function *_Atomic functions;
} Module;

static void close_module(const Module *module) {
  for (Function *next, *function = module->functions; function; function = next) {
    next = function->next;
    free(function);
  }
  if (module->library) dlclose(module->library);
  close(module->file);
}

// A module is linked against nothing, and finds these in the process.
static bool load_libraries(void) {
  return dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL) &&
         (!shim_explains() || dlopen("libubsan.so.1", RTLD_NOW | RTLD_GLOBAL));
}

static int open_module(Module *module, const void *image) {
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  ssize_t bytes =
      header.e_shoff + header.e_shnum * header.e_shentsize; // the sections' table is last
  if (write(module->file, image, bytes) != bytes) return OUT_OF_MEMORY;
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", module->file);
  module->library = load_libraries() ? dlopen(path, RTLD_NOW) : NULL;
  const int *arch = module->library ? dlsym(module->library, "tk_shim_arch") : NULL;
  if (!arch) {
    fprintf(stderr, "shim: %s\n", dlerror());
    return INVALID_IMAGE;
  }
  return *arch / 10 == shim_arch() / 10 && *arch <= shim_arch() ? 0 : NO_BINARY_FOR_GPU;
}

int cuModuleLoadData(Module **loaded, const void *image) {
  PASS_ON(shim_enter_context(__func__));
  if (strncmp(image, ELFMAG, SELFMAG) != 0) return INVALID_IMAGE;
  Module module = {.file = memfd_create("cubin", MFD_CLOEXEC), .context = shim_current_context()};
  int code = open_module(&module, image);
  if (code)
    close_module(&module);
  else
    *loaded = memcpy(shim_acquire(SHIM_MODULE, sizeof module), &module, sizeof module);
  return code;
}

int cuModuleUnload(Module *module) {
  if (shim_holds(SHIM_MODULE, module)) close_module(module);
  return shim_release(__func__, SHIM_MODULE, module);
}

int cuModuleGetFunction(Function **found, Module *module, const char *name) {
  PASS_ON(shim_enter(__func__));
  if (!shim_holds(SHIM_MODULE, module)) return INVALID_HANDLE;
  char *symbol;
  if (asprintf(&symbol, "tk_shim_kernel_%s", name) < 0) return OUT_OF_MEMORY;
  const ShimKernel *kernel = dlsym(module->library, symbol);
  free(symbol);
  if (!kernel) return NOT_FOUND;
  for (*found = module->functions; *found; *found = (*found)->next)
    if ((*found)->kernel == kernel) return 0;
  Function *function = *found = malloc(sizeof *function + strlen(name) + 1);
  if (!function) return OUT_OF_MEMORY;
  *function = (Function){module->functions, kernel, module->context, 0};
  memcpy(function->name, name, strlen(name) + 1);
  while (!atomic_compare_exchange_weak(&module->functions, &function->next, function)) continue;
  return 0;
}

int cuFuncSetAttribute(Function *function, int attribute, int value) {
  PASS_ON(shim_enter(__func__));
  if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES || value > shim_shared_limit())
    return INVALID_VALUE;
  function->opted_bytes = value;
  return 0;
}

int cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads, const Function *function,
                                     void *shared_for_size, size_t shared_bytes, int limit) {
  PASS_ON(shim_enter_context(__func__));
  if (shared_for_size || shared_bytes > (size_t)shim_shared_limit()) return INVALID_VALUE;
  int most = function->kernel->most_threads;
  *threads = limit && limit < most ? limit : most;
  *blocks = shim_setting("TKC_SHIM_MULTIPROCESSORS", 2);
  return 0;
}

static int largest_cluster(void) {
  return shim_arch() < 90 ? 1 : shim_setting("TKC_SHIM_CLUSTER", LARGEST_CLUSTER);
}

int cuOccupancyMaxActiveClusters(int *count, const Function *function, const unsigned *config) {
  PASS_ON(shim_enter_context(__func__));
  *count = function->kernel->cluster <= largest_cluster();
  return config[0] % function->kernel->cluster ? INVALID_VALUE : 0; // it starts with the grid
}

static int check_launch(const Function *function, const Grid *grid) {
  const ShimKernel *kernel = function->kernel;
  ShimDims blocks = grid->blocks;
  uint64_t threads = (uint64_t)grid->threads.x * grid->threads.y * grid->threads.z;
  if (function->context != shim_current_context()) return INVALID_HANDLE;
  if (!blocks.x || !blocks.y || !blocks.z || blocks.x > INT32_MAX || blocks.y > UINT16_MAX ||
      blocks.z > UINT16_MAX || !threads || threads > MOST_THREADS ||
      threads > (uint64_t)kernel->most_threads)
    return INVALID_VALUE;
  if (kernel->cluster > largest_cluster() || blocks.x % kernel->cluster)
    return INVALID_CLUSTER_SIZE;
  return 0;
}

typedef struct {
  unsigned blocks[3], threads[3], shared_bytes;
  void *stream;
} LaunchConfig;

static int launch(const char *call, const LaunchConfig *config, const Function *function,
                  void **arguments, void **extra) {
  const unsigned *blocks = config->blocks, *threads = config->threads;
  PASS_ON(shim_enter_stream(call, config->stream));
  if (extra || config->shared_bytes > (unsigned)(function->opted_bytes ?: DEFAULT_SHARED_LIMIT))
    return INVALID_VALUE;
  Grid grid = {.kernel = function->kernel,
               .arguments = arguments,
               .blocks = {blocks[0], blocks[1], blocks[2]},
               .threads = {threads[0], threads[1], threads[2]},
               .dynamic_bytes = config->shared_bytes,
               .shared_limit = function->opted_bytes ? shim_shared_limit() : DEFAULT_SHARED_LIMIT};
  PASS_ON(check_launch(function, &grid));
  const char *problem = grid_run(&grid);
  if (problem) fprintf(stderr, "shim: in %s, %s\n", function->name, problem);
  return problem ? LAUNCH_FAILED : 0;
}

int cuLaunchKernel(const Function *function, unsigned blocks_x, unsigned blocks_y,
                   unsigned blocks_z, unsigned threads_x, unsigned threads_y, unsigned threads_z,
                   unsigned shared_bytes, void *stream, void **arguments, void **extra) {
  LaunchConfig config = {
      {blocks_x, blocks_y, blocks_z}, {threads_x, threads_y, threads_z}, shared_bytes, stream};
  return launch(__func__, &config, function, arguments, extra);
}

// Launches never overlap here, so the attributes are not read.
int cuLaunchKernelEx(const LaunchConfig *config, const Function *function, void **arguments,
                     void **extra) {
  return launch(__func__, config, function, arguments, extra);
}
