#include "compiler/schedule/window/estimate.h"

#include "compiler/ir/range.h"
#include "compiler/stage/domain.h"

#include <math.h>

enum {
  MOST_RESIDENT_BLOCKS = 16,
  RESERVED_SHARED_BYTES = 1024, // by the driver, for each block
  ENOUGH_BLOCKS = 3,
  LOOPED_READS = 1000, // stand for a read in a loop
};

// A block's warps all load at one time and work at another, so a block that has a multiprocessor to
// itself takes this share longer. Other blocks soon fill its gaps.
static const double LONE_BLOCK_LOSS = 0.4;

// Of a byte that L2 holds already, as a share of one that it must fetch.
static const double COST_OF_A_HIT = 0.4;

// A barrier stalls a block for about this share of a round trip to memory.
static const double BARRIER_TRIPS = 0.3;

static void widen_reach(Ir *ir, WindowTraffic *traffic, int number, const PipelineStep *step,
                        const Expr *read) {
  Reach *own = NULL;
  FOR_EACH (reach, traffic->reaches)
    if (reach->step == number && reach->tensor == read->as.tensor) own = reach;
  bool is_new = !own;
  if (is_new) PUSH(ir->arena, traffic->reaches, (Reach){number, .tensor = read->as.tensor});
  if (is_new) own = &traffic->reaches.items[traffic->reaches.count - 1];
  own->reads += read->needs >> step->stage.rows.count ? LOOPED_READS : 1;
  for (int d = 0; d < read->count; d++) {
    Slide slide = slide_of(ir, read->args[d], step->stage.rows), *hull = &own->hull[d];
    if (is_new) *hull = slide;
    if (slide.axis != hull->axis || slide.scale != hull->scale) continue;
    hull->low = smaller(hull->low, slide.low);
    hull->high = larger(hull->high, slide.high);
  }
}

WindowTraffic find_window_traffic(const Pipeline *pipeline, const Stage *stage) {
  Compilation *c = pipeline->c;
  WindowTraffic traffic = {0};
  AccessList all = find_accesses(c->ir, stage), in_memory = {0};
  FOR_EACH (access, all) {
    if (!step_holding(pipeline, access->tensor)) PUSH(c->arena, in_memory, *access);
    if (!access->read) traffic.stored_bytes += access->bytes;
  }
  Work work = {0};
  count_footprints(c, &work, in_memory);
  traffic.memory_bytes = work.memory_bytes;
  for (int i = 0; i < pipeline->steps.count; i++)
    FOR_EACH (read, pipeline->steps.items[i].reads)
      if (!step_holding(pipeline, (*read)->as.tensor))
        widen_reach(c->ir, &traffic, i, &pipeline->steps.items[i], *read);
  return traffic;
}

// What one block takes from L2, halo and all.
static double bytes_in_reach(const Pipeline *pipeline, const Reach *reach, const StepBox *box,
                             const int *points) {
  PatchShape shape = patch_shape(&pipeline->steps.items[reach->step], points);
  double element = type_info[reach->tensor->type].bytes, whole = element, core = element;
  double arms = 1, places = 1; // of a star, whose reads each leave the centre along one dimension
  bool is_contiguous = true;
  for (int d = reach->tensor->rank - 1; d >= 0; d--) {
    Slide hull = reach->hull[d];
    double span = (double)(hull.high - hull.low), own = 1;
    double extent = typical_value(pipeline->c->ir, reach->tensor->shape[d]);
    if (hull.axis != NO_AXIS) {
      double count = box->rows[hull.axis].patches * shape.axes[hull.axis].points;
      own = 1 + fmin(fabs(hull.scale), span + SECTOR_BYTES / element) * (count - 1);
    }
    places += span;
    if (is_contiguous) span += LINE_BYTES / fmax(whole, 1); // a row's ends lie within lines
    double length = fmin(own + span, extent);
    whole *= length;
    core *= fmin(own, extent);
    arms += length / fmax(fmin(own, extent), 1) - 1;
    is_contiguous &= length >= extent;
  }
  return reach->reads <= places ? core * arms : whole;
}

static int resident_blocks(const Target *target, const BlockPlan *plan, int registers) {
  int64_t by_threads = smaller(MOST_RESIDENT_BLOCKS, target->resident_threads / plan->threads);
  int64_t by_registers = REGISTER_FILE / plan->threads / (divide_up(registers, 8) * 8);
  int64_t by_boxes =
      (target->shared_bytes + RESERVED_SHARED_BYTES) / (plan->shared_bytes + RESERVED_SHARED_BYTES);
  return (int)smaller(by_threads, smaller(by_registers, by_boxes));
}

Cost window_cost(const Pipeline *pipeline, const WindowTraffic *traffic, const PatchWork *patches,
                 const WindowTiling *tiling) {
  const Target *target = &pipeline->c->facts->target;
  Ir *ir = pipeline->c->ir;
  BlockPlan plan = plan_block(pipeline, tiling);
  double kept = 1, summed = 1;
  FOR_EACH (row, last_step(pipeline)->stage.rows) {
    int level = (*row)->as.number;
    *(pipeline->kept & (*row)->uses ? &kept : &summed) *=
        ceil(typical_extent(ir, *row) / tiling->points[level] / tiling->patches[level]);
  }
  double tiles = kept * summed;
  Work work = {kept * ceil(summed / tiling->turns), plan.threads,
               .memory_bytes = traffic->memory_bytes, .l2_bytes = traffic->stored_bytes};

  for (int i = 0; i < pipeline->steps.count; i++) {
    double count = plan.boxes[i].patches, warps = tiles * ceil(count / WARP);
    work.operations += tiles * count * patches[i].operations;
    work.instructions += warps * WARP * patches[i].instructions;
    work.f64_instructions += warps * WARP * patches[i].f64_instructions;
    work.wavefronts += warps * patches[i].wavefronts;
    work.atomics += warps * patches[i].updates;
    work.round_trips += tiling->turns * (patches[i].round_trips * ceil(count / plan.threads) +
                                         (i > 0) * BARRIER_TRIPS);
  }
  if (pipeline->has_totals) {
    work.instructions += work.blocks * plan.shared_bytes;
    work.round_trips += 1;
  }
  double fetched = 0, once = fmax(traffic->memory_bytes - traffic->stored_bytes, 0);
  FOR_EACH (reach, traffic->reaches) {
    double bytes = bytes_in_reach(pipeline, reach, &plan.boxes[reach->step], tiling->points);
    fetched += tiles * bytes;
    work.round_trips += tiling->turns * bytes / plan.threads / (4 * WORDS_LOADED_AHEAD);
  }
  work.l2_bytes += once + COST_OF_A_HIT * fmax(fetched - once, 0);
  work.resident_blocks = resident_blocks(target, &plan, tiling->registers);
  Cost cost = cost_of(target, &work);
  double loss =
      work.resident_blocks < ENOUGH_BLOCKS ? LONE_BLOCK_LOSS / pow(work.resident_blocks, 2) : 0;
  cost.microseconds += (cost.microseconds - LAUNCH_MICROSECONDS) * loss;
  return cost;
}
