#include "compiler/api/binding/widen.h"

#include "compiler/api/binding/classes.h"
#include "runtime/hash.h"

#include <math.h>

static const double NEARLY = 1.03;

// Each class that is tried is planned in full, so stepping through them ends after about as long as
// a compilation takes. The memory that it used is a clock that reads the same in every run.
static const size_t MOST_BYTES_OF_PLANNING = (size_t)1 << 30;

// What tells one plan from another, as both would run the same call.
typedef struct {
  const Binding *binding;
  const Facts *facts;
  const Call *call; // or null
  Hash schedules;
  double microseconds;
  int idle_launches; // with no blocks in this call, as they are for smaller sizes
  size_t bytes_of_planning;
} PlanOutline;

static tk_status draw(Arena *arena, void *context) {
  PlanOutline *outline = context;
  Plan plan;
  TRY(lower_binding(arena, outline->binding, outline->facts, &plan));
  for (const PlanLaunch *it = plan.launches; it < plan.launches + plan.launch_count; it++) {
    int64_t shape[] = {it->threads, it->shared_bytes,
                       outline->call ? formula_value(it->blocks, outline->call) : 0};
    outline->idle_launches += !shape[2];
    outline->schedules = hash_string(outline->schedules, it->is.parameters);
    outline->schedules = hash_bytes(outline->schedules, shape, sizeof shape);
  }
  outline->microseconds = plan.microseconds;
  outline->bytes_of_planning = arena->total;
  return TK_OK;
}

static PlanOutline outline_of(Arena *arena, const Binding *binding, const Facts *facts,
                              const Call *call) {
  PlanOutline outline = {binding, facts, call, .microseconds = INFINITY};
  tk_status status = with_arena(draw, &outline);
  if (status == TK_ERROR_OUT_OF_MEMORY) arena_abandon(arena, status);
  return outline;
}

double estimate_for(Arena *arena, const Binding *binding, const Facts *facts) {
  return outline_of(arena, binding, facts, NULL).microseconds;
}

// Each plan's time is for its largest sizes, so a wider plan that is no slower loses nothing,
// unless it lacks launches for smaller ones.
static bool serves_as_well(PlanOutline wider, PlanOutline own) {
  return isfinite(wider.microseconds) && wider.idle_launches >= own.idle_launches &&
         (wider.microseconds <= NEARLY * own.microseconds ||
          (wider.schedules.low == own.schedules.low && wider.schedules.high == own.schedules.high));
}

typedef struct {
  Arena *arena;
  const Binding *binding;
  Facts facts;
  Quantity *sizes;
  PlanOutline own;
  size_t bytes_of_planning;
} ClassWidening;

static bool try_class(ClassWidening *w, int s, int class) {
  Quantity before = w->sizes[s];
  w->sizes[s] = size_in_class(w->binding->sizes[s], class);
  w->sizes[s].likely_above = before.likely_above;
  PlanOutline wider = outline_of(w->arena, w->binding, &w->facts, w->own.call);
  w->bytes_of_planning += wider.bytes_of_planning;
  if (serves_as_well(wider, w->own)) return true;
  w->sizes[s] = before;
  return false;
}

Facts widened_facts(Arena *arena, const Binding *binding, Target target) {
  int count = binding->kernel->is.size_count;
  ClassWidening w = {arena, binding, .facts = facts_of(arena, binding, target)};
  w.facts.sizes = w.sizes = COPY_ARRAY(arena, w.facts.sizes, count);
  int parameters = binding->kernel->is.parameter_count;
  Call largest = {NEW_ARRAY(arena, int64_t, count),
                  COPY_ARRAY(arena, binding->call.operands, parameters),
                  NEW_ARRAY(arena, int64_t, MAX_LOOP_DEPTH)};
  for (int p = 0; p < parameters; p++) largest.operands[p].scalar = 0; // a plan serves any
  for (int s = 0; s < count; s++)
    largest.sizes[s] = w.sizes[s].known ? w.sizes[s].value : w.sizes[s].bounds.high;
  for (int s = 0; s < count; s++) {
    int class = binding->sizes[s].class, last = last_class(binding->sizes[s]);
    if (!binding->sizes[s].dynamic || class == last) continue;
    if (!w.own.binding) w.own = outline_of(arena, binding, &w.facts, &largest);
    if (try_class(&w, s, last)) continue;
    while (++class < last && w.bytes_of_planning < MOST_BYTES_OF_PLANNING &&
           try_class(&w, s, class))
      continue;
  }
  return w.facts;
}
