#include "compiler/api/plans.h"

#include "compiler/cuda/unit.h"
#include "runtime/base/text.h"
#include "runtime/cubin.h"
#include "runtime/hash.h"

#include <string.h>

typedef struct {
  const Binding *binding;
  Context *context;
  const int64_t *key;
  int key_length, candidate;
  tk_plan *made;
} Request;

static bool answers(const tk_plan *plan, const Request *request) {
  return plan->context == request->context && plan->key_length == request->key_length &&
         !memcmp(plan->key, request->key, request->key_length * sizeof *request->key);
}

static tk_plan *search(tk_plan *plan, const Request *request) {
  while (plan && !answers(plan, request)) plan = plan->next;
  return plan;
}

// ---- Compiling ----

static tk_status keep_request(Arena *kept, void *context) {
  const Request *request = context;
  const Binding *binding = request->binding;
  tk_plan *plan = request->made;
  plan->kernel = binding->kernel;
  plan->context = request->context;
  plan->key = COPY_ARRAY(kept, request->key, request->key_length);
  plan->key_length = request->key_length;
  plan->types = COPY_ARRAY(kept, binding->types, plan->kernel->is.type_variable_count);
  plan->precedent = precedent_keep(kept, binding);
  plan->facts = facts_of(kept, binding, request->context->gpu);
  plan->facts.candidate = request->candidate;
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
                            .report = plan->plan.report};
  plan->loaded = NEW(kept, LoadedPlan);
  return TK_OK;
}

static tk_status lower(Arena *arena, void *context) {
  const Request *request = context;
  tk_plan *plan = request->made;
  TRY(lower_binding(arena, request->binding, &plan->facts, &plan->plan));
  return arena_run(&plan->arena, keep_plan, plan);
}

static tk_status compile(Request *request) {
  tk_plan *plan = request->made;
  TRY(arena_run(&plan->arena, keep_request, request));
  TRY(with_arena(lower, request));
  Bytes cubin = {0};
  Compilation compilation = {.source = plan->is.cuda,
                             .name = "tkc.cu",
                             .arch = request->context->gpu.arch,
                             .arch_specific = plan->plan.arch_specific,
                             .generated = true};
  if (plan->plan.launch_count) TRY(cubin_of(&compilation, TK_VERSION, &cubin));
  tk_status status = plan_load(plan->loaded, &plan->plan, request->context, cubin.data);
  free(cubin.data);
  return status;
}

void plan_destroy(tk_plan *plan) {
  if (!plan) return;
  if (plan->loaded) plan_unload(plan->loaded);
  arena_free(&plan->arena);
  free(plan);
}

static tk_status create(Request *request, tk_plan **plan) {
  *plan = NULL;
  if (!(request->made = calloc(1, sizeof(tk_plan)))) return out_of_host_memory();
  tk_status status = compile(request);
  if (status == TK_OK)
    *plan = request->made;
  else
    plan_destroy(request->made);
  return status;
}

tk_status plan_create(const Binding *binding, Context *context, int candidate, tk_plan **plan) {
  int64_t key[longest_key(binding->kernel)];
  return create(&(Request){binding, context, key, key_of(binding, key), candidate, NULL}, plan);
}

// ---- The table ----

static _Atomic(tk_plan *) *bucket_for(PlanTable *table, const int64_t *key, int length) {
  return &table->buckets[hash_key(key, length * sizeof *key) % PLAN_BUCKETS];
}

// Another thread may have made the plan while this one waited for the lock.
static tk_status add(_Atomic(tk_plan *) *bucket, Request *request, tk_plan **plan) {
  if ((*plan = search(*bucket, request))) return TK_OK;
  TRY(create(request, plan));
  (*plan)->next = *bucket;
  *bucket = *plan;
  return TK_OK;
}

static tk_status add_in_turn(PlanTable *table, _Atomic(tk_plan *) *bucket, Request *request,
                             tk_plan **plan) {
  const tk_arg *hook = request->binding->compile_hook;
  if (hook) hook->as.hook.call(true, hook->as.hook.context);
  pthread_mutex_lock(&table->compiling);
  tk_status status = add(bucket, request, plan);
  pthread_mutex_unlock(&table->compiling);
  if (hook) hook->as.hook.call(false, hook->as.hook.context);
  return status;
}

static _Atomic(tk_plan *) *recent_for(PlanTable *table, const Binding *binding) {
  return &table->recent[call_fingerprint(binding) % PLAN_BUCKETS];
}

tk_plan *plans_recall(PlanTable *table, Binding *binding) {
  tk_plan *plan = *recent_for(table, binding);
  return plan && !plan->replaced && precedent_follow(plan->precedent, binding) ? plan : NULL;
}

tk_status plans_find(PlanTable *table, const Binding *binding, Context *context, tk_plan **plan) {
  int64_t key[longest_key(binding->kernel)];
  Request request = {binding, context, key, key_of(binding, key), AS_TUNED, NULL};
  *plan = table->latest;
  if (*plan && answers(*plan, &request) && !(*plan)->replaced) return TK_OK;
  _Atomic(tk_plan *) *bucket = bucket_for(table, key, request.key_length);
  if (!(*plan = search(*bucket, &request))) TRY(add_in_turn(table, bucket, &request, plan));
  atomic_store_explicit(&table->latest, *plan, memory_order_release);
  atomic_store_explicit(recent_for(table, binding), *plan, memory_order_release);
  return TK_OK;
}

void plans_replace(PlanTable *table, tk_plan *plan) {
  _Atomic(tk_plan *) *bucket = bucket_for(table, plan->key, plan->key_length);
  Request same = {.context = plan->context, .key = plan->key, .key_length = plan->key_length};
  pthread_mutex_lock(&table->compiling);
  tk_plan *old = search(*bucket, &same);
  plan->next = *bucket;
  *bucket = plan;
  if (old) old->replaced = true;
  pthread_mutex_unlock(&table->compiling);
}

void plans_destroy(PlanTable *table) {
  for (int i = 0; i < PLAN_BUCKETS; i++)
    for (tk_plan *plan = table->buckets[i], *next; plan; plan = next) {
      next = plan->next;
      plan_destroy(plan);
    }
  pthread_mutex_destroy(&table->compiling);
}
