#include "compiler/api/plans/plan.h"

#include "compiler/api/aim.h"
#include "compiler/api/binding/widen.h"
#include "compiler/api/records/follow.h"
#include "compiler/cuda/unit.h"
#include "runtime/base/clock.h"
#include "runtime/cubin.h"

typedef struct {
  const Binding *binding;
  Context *context;
  const Knobs *knobs;
  int largest_cluster;
  tk_plan *made;
} Request;

static tk_status keep_request(Arena *kept, void *context) {
  const Request *request = context;
  const Binding *binding = request->binding;
  tk_plan *plan = request->made;
  plan->kernel = binding->kernel;
  plan->context = request->context;
  int64_t key[longest_key(binding->kernel)];
  plan->key_length = key_of(binding, key);
  plan->key = COPY_ARRAY(kept, key, plan->key_length);
  plan->types = COPY_ARRAY(kept, binding->types, plan->kernel->is.type_variable_count);
  plan->sizes = keep_sizes(kept, binding);
  plan->precedent = precedent_keep(kept, binding);
  Target target;
  TRY(aim_at_gpu(&request->context->gpu, &target));
  plan->facts = widened_facts(kept, binding, target);
  int *largest = &plan->facts.target.largest_cluster;
  if (*largest > request->largest_cluster) *largest = request->largest_cluster;
  return TK_OK;
}

static tk_status keep_plan(Arena *kept, void *context) {
  tk_plan *plan = context;
  plan->plan = plan_copy(kept, &plan->plan);
  plan->is = (tk_plan_info){.launch_count = plan->plan.launch_count,
                            .checks_bounds = plan->plan.fault_count > 0,
                            .operations = plan->plan.operations,
                            .bytes = plan->plan.bytes,
                            .cuda = cuda_unit(kept, plan->plan.kernels),
                            .report = plan->plan.report,
                            .may_vary = plan->plan.may_vary};
  plan->units = divide_into_units(kept, &plan->plan);
  plan->loaded = NEW(kept, LoadedPlan);
  return TK_OK;
}

static tk_status lower(Arena *arena, void *context) {
  const Request *request = context;
  tk_plan *plan = request->made;
  Facts facts = plan->facts;
  bool has_record;
  if (request->knobs) facts.knobs = *request->knobs;
  TRY(request->knobs ? lower_binding(arena, request->binding, &facts, &plan->plan)
                     : lower_as_tuned(arena, request->binding, &facts, &plan->plan, &has_record));
  return arena_run(&plan->arena, keep_plan, plan);
}

static tk_status load(const tk_plan *plan, Context *context, LoadedPlan *loaded,
                      atomic_bool *compiled) {
  PlanCode code = {plan->units.count, .unit_of = plan->units.unit_of};
  NvrtcCompilation compilations[MOST_UNITS];
  Bytes cubins[MOST_UNITS];
  for (int i = 0; i < code.count; i++)
    compilations[i] = (NvrtcCompilation){.source = plan->units.sources[i],
                                         .name = "tkc.cu",
                                         .arch = context->gpu.arch,
                                         .arch_specific = plan->plan.arch_specific,
                                         .generated = true,
                                         .runs_here = true,
                                         .compiled = compiled};
  tk_status status = cubins_of(compilations, code.count, TK_VERSION, cubins);
  for (int i = 0; i < code.count; i++) code.cubins[i] = cubins[i].data;
  if (status == TK_OK) status = plan_load(loaded, &plan->plan, context, &code);
  for (int i = 0; i < code.count; i++) free(cubins[i].data);
  return status;
}

static tk_status compile(Request *request) {
  tk_plan *plan = request->made;
  double started = now();
  atomic_bool compiled = false;
  TRY(arena_run(&plan->arena, keep_request, request));
  TRY(with_arena(lower, request));
  TRY(load(plan, request->context, plan->loaded, &compiled));
  if (compiled) plan->compile_seconds = now() - started;
  return TK_OK;
}

// Only loaded code can be asked whether its clusters fit. If they do not, it is made again.
tk_status plan_create(const Binding *binding, Context *context, const Knobs *knobs,
                      tk_plan **plan) {
  Request request = {binding, context, knobs, LARGEST_CLUSTER, NULL};
  for (*plan = NULL;;) {
    if (!(request.made = calloc(1, sizeof(tk_plan)))) return out_of_host_memory();
    tk_status status = compile(&request);
    if (status == TK_OK) break;
    const LoadedPlan *loaded = request.made->loaded;
    int unfit = loaded ? loaded->unfit_cluster : 0;
    plan_destroy(request.made);
    if (!unfit || unfit > request.largest_cluster) return status;
    request.largest_cluster = unfit / 2;
  }
  *plan = request.made;
  return TK_OK;
}

void plan_destroy(tk_plan *plan) {
  if (!plan) return;
  if (plan->loaded) plan_unload(plan->loaded);
  arena_free(&plan->arena);
  free(plan->family);
  free(plan);
}

typedef struct {
  tk_plan *plan;
  Context *context;
} Reload;

// The old LoadedPlan stays in the arena, where other threads may be finding that it is gone.
static tk_status reload(Arena *kept, void *argument) {
  const Reload *request = argument;
  LoadedPlan *old = request->plan->loaded;
  if (!context_is_gone(old->modules->context)) return TK_OK; // another thread came first
  LoadedPlan *loaded = NEW(kept, LoadedPlan);
  tk_status status = load(request->plan, request->context, loaded, NULL);
  if (status == TK_OK) request->plan->loaded = loaded;
  plan_unload(status == TK_OK ? old : loaded);
  return status;
}

tk_status plan_reload(tk_plan *plan, Context *context, LoadedPlan **loaded) {
  static pthread_mutex_t reloading = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&reloading);
  tk_status status = arena_run(&plan->arena, reload, &(Reload){plan, context});
  pthread_mutex_unlock(&reloading);
  *loaded = plan->loaded;
  return status;
}
