#include "compiler/plan/in_place.h"

#include "compiler/plan/estimate.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/merge.h"
#include "compiler/transform/overwrite.h"

#include <math.h>

enum { FARTHEST_READER = 16 };

typedef struct {
  const Planner *planner;
  int tensor_count; // when the pass began; these three are by the numbers below it
  int *last_reader;
  bool *is_written; // so far
  const Tensor **copies;
  StageList done;
} Protector;

static double time_of(const Planner *planner, Stage stage) {
  return stage.stores.count ? launch_time(planner, (StageList){&stage, 1, 1}) : 0;
}

static void copy_old_version(Protector *p, const Tensor *old) {
  Stage copying;
  p->copies[old->number] = copy_before(p->planner->c, old, &copying);
  if (copying.stores.count) PUSH(p->planner->c->arena, p->done, copying);
}

static Stage reading_copies(const Protector *p, const Stage *stage) {
  ExprList reads = stage_reads(p->planner->c->arena, stage);
  FOR_EACH (read, reads) {
    int number = (*read)->as.tensor->number;
    if (number < p->tensor_count && p->copies[number])
      return read_copies(p->planner->c->ir, stage, p->copies, p->tensor_count);
  }
  return *stage;
}

static double copying_time(const Planner *planner, const Tensor *old) {
  Stage copying;
  copy_before(planner->c, old, &copying);
  return time_of(planner, copying);
}

double time_of_copies(const Planner *planner, const Stage *stage) {
  double time = 0;
  FOR_EACH (store, stage->stores)
    if (stage->schedule && !overwrites_safely(planner->c->ir, stage, store))
      time += copying_time(planner, store->target->previous);
  return time;
}

void offer_gathering(const Planner *planner, const Stage *statement, StageList placed,
                     Offers *offers) {
  (void)placed;
  const Store *writer = statement->stores.items;
  if (!writer->value->nesting || overwrites_safely(planner->c->ir, statement, writer)) return;
  Offer offer = {.stages = gather_then_scatter(planner->c, statement, writer)};
  if (offer.stages.count) PUSH(planner->c->arena, offers->list, offer);
}

static bool can_run_now(const Protector *p, const Stage *stage) {
  ExprList reads = stage_reads(p->planner->c->arena, stage);
  FOR_EACH (read, reads) {
    const Tensor *tensor = (*read)->as.tensor;
    if (tensor->kind != TENSOR_INPUT && tensor->number < p->tensor_count &&
        !p->is_written[tensor->number])
      return false;
  }
  return true;
}

// Copies only the elements of `old` that the `count` stages from `later` read, if that is faster.
static bool save_what_is_read(Protector *p, const Tensor *old, Stage *later, int count) {
  Compilation *c = p->planner->c;
  if (count > FARTHEST_READER) return false;
  Stage *readers = COPY_ARRAY(c->arena, later, count);
  TensorList saved = {0};
  for (int i = 0; i < count; i++)
    if (!save_reads(c, old, &readers[i], &saved)) return false;
  StageList savings = {0};
  FOR_EACH (tensor, saved) {
    Stage saving = defining_stage(c, *tensor);
    saving = normalise_domain(c->ir, &saving);
    saving.note = (*tensor)->buffer->purpose;
    if (!can_run_now(p, &saving) || (*tensor)->value->nesting) return false;
    if (saving.stores.count) PUSH(c->arena, savings, reading_copies(p, &saving));
  }
  if (copying_time(p->planner, old) <= launch_time(p->planner, savings)) return false;
  FOR_EACH (saving, savings) PUSH(c->arena, p->done, *saving);
  for (int i = 0; i < count; i++) later[i] = readers[i];
  return true;
}

// The gathering may share the launch of the stage before it, which often reads the same elements.
typedef struct {
  Stage gathering, scattering;
  bool replaces_last;
  double time; // that it adds
} Gather;

static Gather try_gathering(const Protector *p, const Stage *stage, const Store *writer) {
  const Planner *planner = p->planner;
  StageList two = gather_then_scatter(planner->c, stage, writer);
  if (!two.count || stage_hazard(planner->c->ir, two.items) == HAZARD_ANYWHERE)
    return (Gather){.time = INFINITY};
  Gather gather = {two.items[0], two.items[1], .time = time_of(planner, two.items[0])};
  Stage merged;
  const Stage *last = p->done.count ? &p->done.items[p->done.count - 1] : NULL;
  if (planner->fuses && last && !last->groups &&
      !depends_on(planner->c->arena, &gather.gathering, last) &&
      merge_stages(planner->c, p->done, p->done.count - 1, &gather.gathering, &gather.gathering,
                   &merged)) {
    double added = time_of(planner, merged) - time_of(planner, *last);
    if (added < gather.time) gather = (Gather){merged, gather.scattering, true, added};
  }
  gather.time += time_of(planner, gather.scattering);
  return gather;
}

// Gives what is left of the stage, in which this writer is safe.
static Stage remove_hazard(Protector *p, const Stage *stage, const Store *writer) {
  const Planner *planner = p->planner;
  const Tensor *old = writer->target->previous;
  Ir *ir = planner->c->ir;
  Stage holding;
  double held = hold_rows(ir, stage, writer, &holding) ? time_of(planner, holding) : INFINITY;
  // New values for all of the target take as long to gather as the old ones to copy.
  bool is_partial =
      typical_points(ir, writer->indices) < typical_points(ir, spanning_indices(ir, old));
  Gather gather = is_partial ? try_gathering(p, stage, writer) : (Gather){.time = INFINITY};
  double best = fmin(held, gather.time);
  if (isinf(best) || copying_time(planner, old) + time_of(planner, *stage) < best) {
    copy_old_version(p, old);
    return reading_copies(p, stage);
  }
  if (held == best) return holding;
  p->done.count -= gather.replaces_last;
  PUSH(planner->c->arena, p->done, gather.gathering);
  return gather.scattering;
}

static const Store *unsafe_store(Ir *ir, const Stage *stage) {
  FOR_EACH (store, stage->stores)
    if (!overwrites_safely(ir, stage, store)) return store;
  return NULL;
}

StageList protect_what_is_still_read(const Planner *planner, StageList stages) {
  Compilation *c = planner->c;
  Protector p = {planner, c->tensor_count, NEW_ARRAY(c->arena, int, c->tensor_count),
                 NEW_ARRAY(c->arena, bool, c->tensor_count),
                 .copies = NEW_ARRAY(c->arena, const Tensor *, c->tensor_count)};
  stages.items = COPY_ARRAY(c->arena, stages.items, stages.count);
  for (int i = 0; i < stages.count; i++) {
    ExprList reads = stage_reads(c->arena, &stages.items[i]);
    FOR_EACH (read, reads) p.last_reader[(*read)->as.tensor->number] = i;
  }
  for (int i = 0; i < stages.count; i++) {
    FOR_EACH (store, stages.items[i].stores) {
      const Tensor *old = store->target ? store->target->previous : NULL;
      int later = old ? p.last_reader[old->number] - i : 0;
      if (later > 0 && !save_what_is_read(&p, old, &stages.items[i + 1], later))
        copy_old_version(&p, old);
    }
    Stage stage = reading_copies(&p, &stages.items[i]);
    for (int left = stage.stores.count; left; left--) {
      const Store *writer = unsafe_store(c->ir, &stage);
      if (!writer) break;
      stage = remove_hazard(&p, &stage, writer);
    }
    PUSH(c->arena, p.done, stage);
    FOR_EACH (store, stages.items[i].stores)
      if (store->target) p.is_written[store->target->number] = true;
  }
  return p.done;
}
