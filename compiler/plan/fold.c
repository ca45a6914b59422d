#include "compiler/plan/fold.h"

#include "compiler/ir/simplify.h"
#include "compiler/plan/estimate.h"
#include "compiler/stage/hazard.h"
#include "compiler/stage/scan.h"
#include "compiler/transform/fold.h"

enum { FARTHEST_READER = 8, SEVERAL = -1 };

// In a longer stage, a launch is less than the estimate's error.
static const double BRIEF_MICROSECONDS = 4 * LAUNCH_MICROSECONDS;

static int merge_readers(int a, int b) { return !a || a == b ? b : !b ? a : SEVERAL; }

// By the number of a buffer's first version: the stage that reads or updates it, 0, or SEVERAL.
static int *find_readers(Compilation *c, StageList stages) {
  int *readers = NEW_ARRAY(c->arena, int, c->tensor_count);
  for (int i = 1; i < stages.count; i++) {
    ExprList reads = stage_reads(c->arena, &stages.items[i]);
    FOR_EACH (read, reads) {
      int *reader = &readers[(*read)->as.tensor->buffer->first->number];
      *reader = merge_readers(*reader, i);
    }
    FOR_EACH (store, stages.items[i].stores)
      if (store->target && store->target->previous)
        readers[store->target->buffer->first->number] = SEVERAL;
  }
  return readers;
}

static bool overwrites_a_read(const Stage *later, ExprList reads) {
  FOR_EACH (read, reads)
    if (stage_writes_buffer(later, (*read)->as.tensor->buffer)) return true;
  return false;
}

// A long range from data, as a loop in one thread, could take far longer than its estimate.
static bool has_fixed_work(Ir *ir, const Stage *stage) {
  ExprList nodes = stage_nodes(ir->arena, stage);
  FOR_EACH (node, nodes)
    if (is_reduction(*node) && ((*node)->nesting > MOST_CHAINED_REDUCTIONS ||
                                !is_constant(index_extent(ir, reduction_index(*node)))))
      return false;
  FOR_EACH (store, stage->stores)
    FOR_EACH (index, store->indices)
      if (!is_constant(index_low(*index)) || !is_constant(index_end(*index))) return false;
  return true;
}

static double time_of(const Planner *planner, Stage *stage) {
  return launch_time(planner, (StageList){stage, 1, 1});
}

static bool try_to_fold(const Planner *planner, Stage *producer, Stage *consumer) {
  Compilation *c = planner->c;
  if (consumer->schedule || consumer->groups || time_of(planner, producer) > BRIEF_MICROSECONDS ||
      time_of(planner, consumer) > BRIEF_MICROSECONDS)
    return false;
  ExprList reads = stage_reads(c->arena, producer);
  for (const Stage *later = producer + 1; later <= consumer; later++)
    if (overwrites_a_read(later, reads)) return false;
  Stage folded = fold_stage(c->ir, producer, consumer);
  if (!has_fixed_work(c->ir, &folded) || stage_has_scans(c->ir, &folded) ||
      stage_hazard(c->ir, &folded) > stage_hazard(c->ir, consumer) ||
      time_of(planner, &folded) >
          time_of(planner, producer) + time_of(planner, consumer) - LAUNCH_MICROSECONDS / 2)
    return false;
  *consumer = folded;
  return true;
}

StageList fold_brief_stages(const Planner *planner, StageList stages) {
  Compilation *c = planner->c;
  if (!planner->fuses || stages.count < 2) return stages;
  const int *readers = find_readers(c, stages);
  Stage *all = COPY_ARRAY(c->arena, stages.items, stages.count);
  StageList left = {0};
  for (int i = 0; i < stages.count; i++) {
    int reader = only_fills_scratch(c->ir, &all[i]) ? 0 : SEVERAL;
    FOR_EACH (store, all[i].stores)
      if (reader != SEVERAL) reader = merge_readers(reader, readers[store->target->number]);
    if (reader <= i || reader > i + FARTHEST_READER || !try_to_fold(planner, &all[i], &all[reader]))
      PUSH(c->arena, left, all[i]);
  }
  return left;
}
