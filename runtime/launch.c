#include "runtime/launch.h"

#include "runtime/tensor_map.h"

#include <inttypes.h>
#include <stdlib.h>

enum { GRAPHS_KEEP_OVERLAP = 12030 }; // the first driver whose graphs have edges of that kind

// A context may have only a few of the GPU's multiprocessors, as a green one does.
static tk_status check_cluster(LoadedPlan *loaded, const PlanLaunch *launch, CUfunction function) {
  CUlaunchAttribute size = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {launch->cluster, 1, 1}};
  CUlaunchConfig config = {.grid = {launch->cluster, 1, 1},
                           .block = {launch->threads, 1, 1},
                           .shared_bytes = launch->shared_bytes,
                           .attributes = &size,
                           .attribute_count = 1};
  int clusters = 0, code = driver.cuOccupancyMaxActiveClusters(&clusters, function, &config);
  if (code && code != CUDA_ERROR_INVALID_CLUSTER_SIZE)
    return driver_failed(CALL_SITE(cuOccupancyMaxActiveClusters), code);
  if (!code && clusters > 0) return TK_OK;
  loaded->unfit_cluster = launch->cluster;
  return fail(TK_ERROR_OUT_OF_RESOURCES,
              "a cluster of %d blocks of %s does not fit in this context", launch->cluster,
              launch->symbol);
}

typedef struct {
  LoadedPlan *loaded;
  const PlanCode *code;
} Loading;

// Finding a function loads its code, if the driver is lazy about that.
static tk_status find_functions_of(void *argument) {
  const Loading *loading = argument;
  LoadedPlan *loaded = loading->loaded;
  for (int i = 0; i < loaded->plan->launch_count; i++) {
    const PlanLaunch *launch = &loaded->plan->launches[i];
    CUmodule module = loaded->modules[loading->code->unit_of[i]].handle;
    TRY(CU(cuModuleGetFunction, &loaded->functions[i], module, launch->symbol));
    if (launch->shared_bytes)
      TRY(CU(cuFuncSetAttribute, loaded->functions[i],
             CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch->shared_bytes));
    if (launch->cluster > 1) TRY(check_cluster(loaded, launch, loaded->functions[i]));
  }
  return TK_OK;
}

static bool needs_scratch(const Plan *plan) {
  Formula bytes = plan->workspace_bytes;
  return bytes.count > 1 ||
         (bytes.count && (bytes.steps->op != FORMULA_CONSTANT || bytes.steps->value));
}

tk_status plan_load(LoadedPlan *loaded, const Plan *plan, Context *context, const PlanCode *code) {
  CUmemoryPool pool;
  loaded->plan = plan;
  loaded->modules->context = context;
  if (!plan->launch_count) return TK_OK;
  if (!(loaded->functions = calloc(plan->launch_count, sizeof(CUfunction))))
    return out_of_host_memory();
  for (int i = 0; i < code->count; i++)
    TRY(module_load(&loaded->modules[i], context, code->cubins[i]));
  TRY(outside_capture(find_functions_of, &(Loading){loaded, code}));
  if (needs_scratch(plan) && context->has_pools) TRY(context_pool(context, &pool));
  return plan->fault_count ? faults_open(context, plan, &loaded->faults) : TK_OK;
}

// Unloading waits for the kernels that are running, so their faults are on the board by then.
void plan_unload(LoadedPlan *loaded) {
  for (int i = 0; i < MOST_UNITS && !loaded->modules->captured; i++)
    module_unload(&loaded->modules[i]);
  faults_close(loaded->faults, loaded->modules->captured);
  free(loaded->functions);
}

// What the launches of one call share.
typedef struct {
  const Call *call;
  CUstream stream;
  bool capturing;
  bool may_overlap; // the last work on the stream is a launch of this call
  char *scratch;
  void *fault;
} PlanRun;

static uint64_t argument_bits(const PlanArgument *argument, const PlanRun *run) {
  switch (argument->kind) {
  case ARGUMENT_TENSOR: return (uintptr_t)run->call->operands[argument->parameter].data;
  case ARGUMENT_SCALAR: return run->call->operands[argument->parameter].scalar;
  case ARGUMENT_INTEGER: return formula_value(argument->value, run->call);
  case ARGUMENT_SCRATCH: return (uintptr_t)run->scratch + formula_value(argument->value, run->call);
  case ARGUMENT_FAULT: return (uintptr_t)run->fault;
  }
  return 0;
}

static tk_status enqueue(const PlanLaunch *launch, CUfunction function, unsigned blocks,
                         void **arguments, const PlanRun *run) {
  if (!launch->starts_early || !run->may_overlap)
    return CU(cuLaunchKernel, function, blocks, 1, 1, launch->threads, 1, 1, launch->shared_bytes,
              run->stream, arguments, NULL);
  CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
  CUlaunchConfig config = {.grid = {blocks, 1, 1},
                           .block = {launch->threads, 1, 1},
                           .shared_bytes = launch->shared_bytes,
                           .stream = run->stream,
                           .attributes = &early,
                           .attribute_count = 1};
  return CU(cuLaunchKernelEx, &config, function, arguments, NULL);
}

static tk_status launch_one(const PlanLaunch *launch, CUfunction function, PlanRun *run) {
  int64_t blocks = formula_value(launch->blocks, run->call);
  if (blocks <= 0) return TK_OK;
  if (blocks > INT32_MAX)
    return fail(TK_ERROR_OUT_OF_RESOURCES, "%s needs %" PRId64 " blocks, and a grid holds 2^31 - 1",
                launch->symbol, blocks);
  uint64_t values[launch->argument_count + 1];
  void *pointers[launch->argument_count + 1];
  CUtensorMap maps[MAX_MAPS], *map = maps;
  for (int i = 0; i < launch->argument_count; i++) {
    const PlanArgument *argument = &launch->arguments[i];
    values[i] = argument_bits(argument, run);
    pointers[i] = &values[i];
    if (!argument->map) continue;
    TRY(tensor_map_encode(map, argument->map, values[i], run->call));
    pointers[i] = map++;
  }
  tk_status status = enqueue(launch, function, blocks, pointers, run);
  run->may_overlap = !run->capturing || driver.version >= GRAPHS_KEEP_OVERLAP;
  return launch_settle(status, launch->symbol, run->stream, run->capturing);
}

// Launches `first` to below `end`, which the first `entered` loops of the first are around already.
static tk_status launch_range(const LoadedPlan *loaded, PlanRun *run, int first, int end,
                              int entered) {
  for (int i = first; i < end; entered = 0) {
    const PlanLaunch *launch = &loaded->plan->launches[i];
    if (entered == launch->loop_count) {
      TRY(launch_one(launch, loaded->functions[i++], run));
      continue;
    }
    const PlanLoop *loop = &launch->loops[entered];
    int64_t count = formula_value(loop->passes, run->call), *pass = &run->call->passes[loop->depth];
    for (*pass = 0; *pass < count; ++*pass)
      TRY(launch_range(loaded, run, i, i + loop->launches, entered + 1));
    i += loop->launches;
  }
  return TK_OK;
}

static tk_status launch_all(const LoadedPlan *loaded, PlanRun *run) {
  TRY(launch_range(loaded, run, 0, loaded->plan->launch_count, 0));
  if (run->fault && driver.synchronous && !run->capturing)
    return faults_after_wait(loaded->modules->context->device, &run->stream);
  return TK_OK;
}

static tk_status launch_with_pool(const LoadedPlan *loaded, PlanRun *run, size_t bytes) {
  CUmemoryPool pool;
  void *scratch;
  TRY(context_pool(loaded->modules->context, &pool));
  TRY(CU(cuMemAllocFromPoolAsync, &scratch, bytes, pool, run->stream));
  run->scratch = scratch;
  tk_status status = launch_all(loaded, run);
  return CU_AFTER(status, cuMemFreeAsync, scratch, run->stream);
}

static tk_status allocate_and_launch(const LoadedPlan *loaded, PlanRun *run, size_t bytes) {
  void *scratch;
  if (run->capturing)
    return fail(TK_ERROR_ARGUMENT,
                "this GPU has no memory pools, so a launch that is captured in a graph must be "
                "given a workspace or an allocator for its %zu bytes of scratch",
                bytes);
  TRY(CU(cuMemAlloc, &scratch, bytes));
  run->scratch = scratch;
  tk_status status = launch_all(loaded, run);
  status = CU_AFTER(status, cuStreamSynchronize, run->stream);
  return CU_AFTER(status, cuMemFree, scratch);
}

static tk_status take_scratch(const Workspace *workspace, size_t bytes, char **scratch) {
  size_t has = workspace->data ? workspace->bytes : 0;
  if (workspace->given && has < bytes)
    return fail(TK_ERROR_ARGUMENT, "the workspace needs %zu bytes, but has %zu", bytes, has);
  *scratch = workspace->given ? workspace->data : workspace->allocate(bytes, workspace->context);
  if (!*scratch)
    return fail(TK_ERROR_OUT_OF_MEMORY, "the allocator has no %zu bytes for the workspace", bytes);
  if ((uintptr_t)*scratch % WORKSPACE_ALIGNMENT)
    return fail(TK_ERROR_ARGUMENT, "the workspace must be aligned to %d bytes, but is at %p",
                WORKSPACE_ALIGNMENT, (void *)*scratch);
  return TK_OK;
}

tk_status plan_launch(LoadedPlan *loaded, const Call *call, const Workspace *workspace,
                      CUstream stream) {
  int64_t passes[MAX_LOOP_DEPTH];
  PlanRun run = {.call = &(Call){call->sizes, call->operands, passes}, .stream = stream};
  const Context *context = loaded->modules->context;
  TRY(faults_before_work(context->device, stream));
  TRY(module_meet_stream(loaded->modules, stream, &run.capturing));
  if (loaded->faults)
    run.fault = board_word(loaded->faults, run.capturing ? ANY_STREAM : stream_key(stream));
  int64_t bytes = formula_value(loaded->plan->workspace_bytes, call);
  if (bytes > 0) {
    if (!workspace->given && !workspace->allocate)
      return (context->has_pools ? launch_with_pool : allocate_and_launch)(loaded, &run, bytes);
    TRY(take_scratch(workspace, bytes, &run.scratch));
  }
  return launch_all(loaded, &run);
}
