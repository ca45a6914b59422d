// Modules of hand-written CUDA C.
#include "runtime/module.h"
#include "compiler/api/program.h"
#include "compiler/target/target.h"
#include "runtime/cubin.h"
#include "runtime/faults.h"

#include <elf.h>
#include <inttypes.h>
#include <string.h>

struct tk_function {
  tk_function *next;
  tk_module *module;
  CUfunction handle;
  atomic_uint shared_bytes; // the most that it has opted in to
  char name[];
};

struct tk_module {
  Module loaded;
  pthread_mutex_t lock; // guards `functions`, and changes to their attributes
  tk_function *functions;
};

static tk_status load(int device, const void *cubin, tk_module **module) {
  ContextScope scope;
  tk_module *made = calloc(1, sizeof *made);
  if (!made) return out_of_host_memory();
  pthread_mutex_init(&made->lock, NULL);
  tk_status status = scope_enter(device, &scope);
  if (status == TK_OK)
    status = scope_leave(&scope, module_load(&made->loaded, scope.context, cubin));
  if (status == TK_OK)
    *module = made;
  else
    tk_module_destroy(made);
  return status;
}

tk_status tk_module_compile(int device, const char *source, const char *name,
                            const char *const *options, tk_module **module) {
  Gpu gpu;
  Bytes cubin;
  REQUIRE(module);
  *module = NULL;
  REQUIRE(source);
  TRY(gpu_describe(device, &gpu));
  // The code is for this GPU alone, so it may use what only sm_90a has.
  NvrtcCompilation compilation = {.source = source,
                                  .name = name ? name : "module.cu",
                                  .arch = gpu.arch,
                                  .arch_specific = target_has(usual_target(gpu.arch), HAS_WGMMA),
                                  .runs_here = true,
                                  .options = options};
  TRY(cubin_of(&compilation, TK_VERSION, &cubin));
  tk_status status = load(device, cubin.data, module);
  free(cubin.data);
  return status;
}

// The driver is told no length, so it would read past the end of a cubin that was cut short.
static bool is_whole_cubin(const void *cubin, size_t bytes) {
  Elf64_Ehdr header;
  if (bytes < sizeof header) return false;
  memcpy(&header, cubin, sizeof header);
  return !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_shoff <= bytes &&
         header.e_phoff <= bytes &&
         (size_t)header.e_shnum * header.e_shentsize <= bytes - header.e_shoff &&
         (size_t)header.e_phnum * header.e_phentsize <= bytes - header.e_phoff;
}

tk_status tk_module_load(int device, const void *cubin, size_t bytes, tk_module **module) {
  REQUIRE(module);
  *module = NULL;
  REQUIRE(cubin);
  if (!is_whole_cubin(cubin, bytes))
    return fail(TK_ERROR_ARGUMENT, "these %zu bytes are not a whole cubin", bytes);
  return load(device, cubin, module);
}

void tk_module_destroy(tk_module *module) {
  if (!module) return;
  module_unload(&module->loaded);
  for (tk_function *function = module->functions, *next; function; function = next) {
    next = function->next;
    free(function);
  }
  pthread_mutex_destroy(&module->lock);
  free(module);
}

static tk_status look_up(void *argument) {
  tk_function *function = argument;
  int code = driver.cuModuleGetFunction(&function->handle, function->module->loaded.handle,
                                        function->name);
  if (code == CUDA_ERROR_NOT_FOUND)
    return fail(TK_ERROR_ARGUMENT, "the module has no function `%s`; is it declared extern \"C\"?",
                function->name);
  return code ? driver_failed(CALL_SITE(cuModuleGetFunction), code) : TK_OK;
}

static tk_status find_function(tk_module *module, const char *name, tk_function **function) {
  ContextScope scope;
  for (*function = module->functions; *function; *function = (*function)->next)
    if (!strcmp((*function)->name, name)) return TK_OK;
  tk_function *made = calloc(1, sizeof *made + strlen(name) + 1);
  if (!made) return out_of_host_memory();
  memcpy(made->name, name, strlen(name) + 1);
  made->module = module;
  made->next = module->functions;
  tk_status status = scope_reenter(module->loaded.context, &scope);
  if (status == TK_OK) status = scope_leave(&scope, outside_capture(look_up, made));
  if (status == TK_OK)
    *function = module->functions = made;
  else
    free(made);
  return status;
}

tk_status tk_module_function(tk_module *module, const char *name, tk_function **function) {
  REQUIRE(module);
  REQUIRE(name);
  REQUIRE(function);
  pthread_mutex_lock(&module->lock);
  tk_status status = find_function(module, name, function);
  pthread_mutex_unlock(&module->lock);
  return status;
}

static tk_status allow_shared(tk_function *function, unsigned bytes) {
  int most = function->module->loaded.context->gpu.shared_bytes;
  if (bytes <= function->shared_bytes) return TK_OK;
  if (bytes > (unsigned)most)
    return fail(TK_ERROR_OUT_OF_RESOURCES,
                "%s asks for %u bytes of shared memory, and a block may have %d", function->name,
                bytes, most);
  tk_status status = TK_OK;
  pthread_mutex_lock(&function->module->lock);
  if (bytes > function->shared_bytes) {
    status = CU(cuFuncSetAttribute, function->handle,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
    if (status == TK_OK) function->shared_bytes = bytes;
  }
  pthread_mutex_unlock(&function->module->lock);
  return status;
}

static tk_status choose_shape(const tk_function *function, tk_launch_config *config) {
  for (int i = 1; i < 3; i++) {
    if (!config->grid[i]) config->grid[i] = 1;
    if (!config->block[i]) config->block[i] = 1;
  }
  if (config->grid[0])
    return config->block[0]
               ? TK_OK
               : fail(TK_ERROR_ARGUMENT, "%s is given a grid but no block", function->name);
  if (!config->block[0]) {
    int blocks, threads;
    TRY(CU(cuOccupancyMaxPotentialBlockSize, &blocks, &threads, function->handle, NULL,
           config->shared_bytes, 0));
    if (threads < 1)
      return fail(TK_ERROR_OUT_OF_RESOURCES, "no block of %s fits on this GPU", function->name);
    config->block[0] = threads;
  }
  unsigned __int128 block =
      (unsigned __int128)config->block[0] * config->block[1] * config->block[2];
  unsigned __int128 blocks = (config->threads + block - 1) / block;
  if (blocks > INT32_MAX)
    return fail(TK_ERROR_OUT_OF_RESOURCES, "%" PRIu64 " threads of %s do not fit in a grid",
                config->threads, function->name);
  config->grid[0] = (unsigned)blocks;
  return TK_OK;
}

static tk_status launch(tk_function *function, tk_launch_config *config, void **arguments,
                        tk_stream stream) {
  const unsigned *grid = config->grid, *block = config->block;
  bool capturing;
  TRY(faults_before_work(function->module->loaded.context->device, stream));
  TRY(allow_shared(function, config->shared_bytes));
  TRY(choose_shape(function, config));
  if (!grid[0]) return TK_OK;
  TRY(module_meet_stream(&function->module->loaded, stream, &capturing));
  tk_status status = CU(cuLaunchKernel, function->handle, grid[0], grid[1], grid[2], block[0],
                        block[1], block[2], config->shared_bytes, stream, arguments, NULL);
  return launch_settle(status, function->name, stream, capturing);
}

tk_status tk_function_launch(tk_function *function, const tk_launch_config *config,
                             void **arguments, tk_stream stream) {
  tk_launch_config chosen = {0};
  ContextScope scope;
  REQUIRE(function);
  REQUIRE(config);
  TRY(read_struct(&chosen, sizeof chosen, config, "tk_launch_config"));
  TRY(scope_reenter(function->module->loaded.context, &scope));
  return scope_leave(&scope, launch(function, &chosen, arguments, stream));
}
