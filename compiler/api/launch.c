// Running kernels on a GPU.
#include "compiler/api/binding/memory.h"
#include "compiler/api/plans/family.h"

// `*plan` is null or held, before and after.
static tk_status launch(PlanTable *table, Binding *binding, tk_stream stream, tk_plan **plan) {
  ContextScope scope;
  int device = *plan ? (*plan)->context->device : 0;
  TRY(*plan ? bind_scalars(binding) : bind_for_gpu(binding, EVERY_ROLE, &device));
  TRY(require_own_memory(binding));
  TRY(scope_enter(device, &scope));
  tk_status status = TK_OK;
  if (!*plan || (*plan)->context != scope.context) {
    plans_release(table, *plan);
    status = plans_find(table, binding, scope.context, plan);
  }
  if (status == TK_OK)
    status = plan_launch((*plan)->loaded, &binding->call, &binding->workspace, stream);
  return scope_leave(&scope, status);
}

tk_status tk_launch(tk_kernel *kernel, const tk_arg *args, int count, tk_stream stream) {
  REQUIRE(kernel);
  BINDING(binding, kernel);
  TRY(sort_arguments(&binding, args, count));
  tk_plan *plan = plans_recall(&kernel->plans, &binding);
  tk_status status = launch(&kernel->plans, &binding, stream, &plan);
  plans_release(&kernel->plans, plan);
  return status;
}

tk_status tk_prepare(tk_kernel *kernel, const tk_arg *args, int count, tk_plan **plan) {
  int device;
  ContextScope scope;
  REQUIRE(kernel);
  REQUIRE(plan);
  *plan = NULL;
  BINDING(binding, kernel);
  TRY(sort_arguments(&binding, args, count));
  TRY(bind_for_gpu(&binding, EVERY_ROLE & ~ROLE_BIT(TK_SCALAR), &device));
  TRY(scope_enter(device, &scope));
  return scope_leave(&scope, family_prepare(&kernel->plans, &binding, scope.context, plan));
}

static tk_status bind_for_plan(Binding *binding, const tk_plan *plan) {
  int device;
  if (precedent_follow(plan->precedent, binding)) return bind_scalars(binding);
  TRY(bind_for_gpu(binding, EVERY_ROLE, &device));
  if (device != plan->context->device)
    return refuse(binding, "the plan is for the device cuda:%d, but the tensors are on cuda:%d",
                  plan->context->device, device);
  return require_layouts(binding, &plan->facts);
}

// A device's reset takes the plan's code with it.
static tk_status enter_plan(const tk_plan *plan, ContextScope *scope, LoadedPlan **loaded) {
  *loaded = plan->loaded;
  tk_status status = scope_reenter((*loaded)->modules->context, scope);
  if (status != TK_ERROR_DEVICE_LOST || !context_is_gone((*loaded)->modules->context))
    return status;
  TRY(scope_enter(plan->context->device, scope));
  status = plan_reload((tk_plan *)plan, scope->context, loaded);
  return status == TK_OK ? TK_OK : scope_leave(scope, status);
}

tk_status tk_plan_launch(const tk_plan *plan, const tk_arg *args, int count, tk_stream stream) {
  ContextScope scope;
  LoadedPlan *loaded;
  REQUIRE(plan);
  BINDING(binding, plan->kernel);
  family_assume(plan, &binding);
  TRY(sort_arguments(&binding, args, count));
  TRY(bind_for_plan(&binding, plan));
  TRY(require_own_memory(&binding));
  TRY(family_pick(plan, &binding, &plan));
  TRY(enter_plan(plan, &scope, &loaded));
  return scope_leave(&scope, plan_launch(loaded, &binding.call, &binding.workspace, stream));
}

tk_status tk_plan_workspace(const tk_plan *plan, const tk_arg *args, int count, size_t *bytes) {
  REQUIRE(plan);
  REQUIRE(bytes);
  BINDING(binding, plan->kernel);
  family_assume(plan, &binding);
  TRY(bind_arguments(&binding, args, count));
  TRY(require_sizes(&binding));
  TRY(require_dynamic_sizes_fit(&binding));
  TRY(family_pick(plan, &binding, &(const tk_plan *){NULL}));
  *bytes = family_workspace(plan, &binding);
  return TK_OK;
}

const tk_plan_info *tk_plan_describe(const tk_plan *plan) { return &plan->is; }

tk_status tk_wait(int device, tk_stream stream) {
  ContextScope scope;
  TRY(scope_enter(device, &scope));
  TRY(scope_leave(&scope, CU(cuStreamSynchronize, stream)));
  return faults_after_wait(device, &stream);
}

tk_status tk_wait_all(int device) {
  ContextScope scope;
  TRY(scope_enter(device, &scope));
  TRY(scope_leave(&scope, CU(cuCtxSynchronize)));
  return faults_after_wait(device, NULL);
}

tk_status tk_poll(int device, tk_stream stream, bool *idle) {
  ContextScope scope;
  REQUIRE(idle);
  *idle = false;
  TRY(scope_enter(device, &scope));
  int code = driver.cuStreamQuery(stream);
  bool failed = code && code != CUDA_ERROR_NOT_READY;
  TRY(scope_leave(&scope, failed ? driver_failed(CALL_SITE(cuStreamQuery), code) : TK_OK));
  *idle = !code;
  return faults_after_wait(device, &stream);
}
