// Atomic updates. L2 applies them a sector at a time, and those of one sector one after another.
#include "compiler/codegen/function.h"
#include "compiler/ir/range.h"
#include "compiler/schedule/layout/layouts.h"
#include "compiler/stage/domain.h"

#include <math.h>

enum {
  SMALL_TALLY_BYTES = 32 << 10, // several blocks with as much fit any multiprocessor
  OTHER_SHARED_BYTES = 8 << 10, // that reductions and the driver take
  UPDATES_FOR_A_CELL = 16,
  MOST_SLICES = 8,
  MOST_HASHED = 2,
  MOST_REPEATS = 16,
  BLOCK = 256,
  LARGEST_BLOCK = 1024,
};

static const Store *first_atomic_store(const Stage *stage) {
  FOR_EACH (store, stage->stores)
    if (store->mode == STORE_ATOMIC) return store;
  return NULL;
}

// What one copy of all the targets takes, or 0 if they cannot be copied.
static int64_t copy_bytes(Ir *ir, const Stage *stage) {
  int64_t bytes = 0;
  FOR_EACH (store, stage->stores) {
    if (store->mode != STORE_ATOMIC) continue;
    const Expr *elements = tensor_elements(ir, store->target);
    if (!is_constant(elements) || !range_within(elements->range, 1, INT32_MAX) ||
        store->target->buffer->strides || !store->may_collide)
      return 0;
    bytes += elements->as.value.integer * type_info[store->target->type].bytes;
  }
  return bytes;
}

static bool is_read_along(const Survey *survey, const Expr *index) {
  FOR_EACH (access, survey->accesses)
    if (access->read && access->heavy && access->offset->uses & index->uses) return true;
  return false;
}

static bool takes_vector_atomics(const Survey *survey, const Access *target, int64_t length) {
  return target->tensor->type == TYPE_F32 && length % 4 == 0 &&
         target_has(&survey->c->facts->target, HAS_VECTOR_ATOMICS);
}

// Whether `index` runs through whole sectors of the target, at each place that data picks.
static bool is_a_feature(const Survey *survey, const Expr *index) {
  Ir *ir = survey->c->ir;
  const Store *store = survey->stage->stores.items;
  if (store->mode != STORE_ATOMIC) return false;
  ExprList subscripts = {(const Expr **)store->subscripts, store->target->rank, 0};
  if (!list_holds(&subscripts, index)) return false;
  Access target = access_at(ir, store->target, store->subscripts);
  FOR_EACH (access, survey->accesses)
    if (access->heavy && stride_along(ir, access, index) > 1) return false;
  return stride_along(ir, &target, index) == 1 &&
         typical_extent(ir, index) * target.element_bytes >= SECTOR_BYTES;
}

ExprList with_features_last(const Survey *survey, ExprList order) {
  FOR_EACH (index, order) {
    if (!is_a_feature(survey, *index)) continue;
    ExprList moved = indices_without(survey->c->arena, order, (ExprList){index, 1, 1});
    PUSH(survey->c->arena, moved, *index);
    return moved;
  }
  return order;
}

bool spreading_layout(const Survey *survey, ExprList order, Layout *layout) {
  Ir *ir = survey->c->ir;
  const Store *store = survey->stage->stores.items;
  if (store->mode != STORE_ATOMIC) return false;
  Access target = access_at(ir, store->target, store->subscripts);
  ExprList items = {0}, repeats = {0};
  const Expr *neighbours = NULL;
  int64_t repeat_count = 1, copy = copy_bytes(ir, survey->stage);
  bool reaches_l2 = !copy || copy > SMALL_TALLY_BYTES;
  FOR_EACH (index, order) {
    int64_t length = fixed_points(ir, (ExprList){index, 1, 1});
    if (is_tiny(length) && reaches_l2 && !neighbours && stride_along(ir, &target, *index) == 1) {
      if (is_read_along(survey, *index) && takes_vector_atomics(survey, &target, length))
        return false;
      neighbours = *index;
    } else if (is_tiny(length) && !is_read_along(survey, *index) &&
               repeat_count * length <= affordable_points(ir->arena, survey->stage, MOST_REPEATS)) {
      repeat_count *= length;
      PUSH(ir->arena, repeats, *index);
    } else {
      PUSH(ir->arena, items, *index);
    }
  }
  if (!items.count || items.count == order.count) return false;
  if (neighbours) PUSH(ir->arena, items, neighbours);
  ExprList last = list_tail(items, 1);
  int64_t length = fixed_points(ir, last);
  int vector =
      length && is_a_feature(survey, last.items[0]) && takes_vector_atomics(survey, &target, length)
          ? 4
          : 1;
  double points = typical_points(ir, items) / vector;
  int slots = power_of_two_for(
      fmin(4.0 / vector / (double)repeat_count, points / threads_to_fill(survey->c)),
      affordable_points(ir->arena, survey->stage, 4));
  *layout = layout_start("scatter");
  add_axis(layout, (Axis){repeats, (int)repeat_count, 1, 1});
  add_axis(layout,
           (Axis){items, slots, (int)larger(power_of_two_for(points, BLOCK), WARP), vector});
  return true;
}

static double update_count(Ir *ir, const Stage *stage) {
  double updates = 0;
  FOR_EACH (store, stage->stores)
    if (store->mode == STORE_ATOMIC) updates += typical_points(ir, store->indices);
  return updates;
}

// Few blocks with a large tally fit a multiprocessor, so each needs more threads and more loads in
// flight. False if the layout's threads work together, which fixes their number.
static bool enlarge_blocks(const Survey *survey, int resident, Layout *layout) {
  if (survey->column) return resident * block_threads(layout) >= 2 * BLOCK && !layout->staged;
  if (!layout->axis_count) return false;
  Axis *axis = &layout->rows[layout->axis_count - 1];
  if (typical_points(survey->c->ir, axis->indices) < 4.0 * LARGEST_BLOCK * axis->vector)
    axis = layout->rows;
  int threads = resident > 2 ? LARGEST_BLOCK / 2 : LARGEST_BLOCK;
  if (resident == 1) axis->serial *= 2;
  axis->threads *= (int)larger(threads / block_threads(layout), 1);
  return true;
}

static bool add_tallies(const Survey *survey, Layout *given) {
  Compilation *c = survey->c;
  const Target *target = &c->facts->target;
  const Stage *stage = survey->stage;
  Layout layout = *given;
  int64_t bytes = copy_bytes(c->ir, stage), room = target->shared_bytes - OTHER_SHARED_BYTES;
  if (!bytes || bytes > (survey->column ? 1 : MOST_SLICES) * room || layout.blocks ||
      layout.cluster || layout.tile_sums || layout.exchanged)
    return false;
  layout.tally_slices = (int)divide_up(bytes, room);
  bytes = divide_up(bytes, layout.tally_slices);
  int resident = bytes > SMALL_TALLY_BYTES ? (int)(room / bytes) : 6;
  if (bytes > SMALL_TALLY_BYTES && !enlarge_blocks(survey, resident, &layout)) return false;
  // Small tallies leave a quarter of the threads idle, since each further block is one more to
  // flush.
  int64_t threads = bytes > SMALL_TALLY_BYTES
                        ? (int64_t)(target->resident_threads / block_threads(&layout)) *
                              block_threads(&layout) * target->multiprocessors
                        : (int64_t)(1.5 * threads_to_fill(c));
  int64_t blocks =
      smaller(threads / block_threads(&layout), (int64_t)resident * target->multiprocessors);
  const Expr *tiles = layout_tiles(c->ir, stage, &layout);
  blocks = smaller(blocks / layout.tally_slices, tiles->range.high) * layout.tally_slices;
  double updates = update_count(c->ir, stage), cells = (double)blocks * (double)bytes / 4;
  if (!blocks || ((is_constant(tiles) || bytes > SMALL_TALLY_BYTES) && updates < cells))
    return false;
  layout.schedule = "scatter";
  layout.blocks = (int)blocks;
  layout.tallies = power_of_two_for(updates / cells / UPDATES_FOR_A_CELL,
                                    (int)smaller(WARP, SMALL_TALLY_BYTES / bytes));
  *given = layout;
  return true;
}

// Whether data decides each lane's place, so that lanes may meet. Sorted data makes most of them.
static bool lanes_may_meet(const Survey *survey, const Store *store, const Layout *layout) {
  Ir *ir = survey->c->ir;
  if (!store->may_collide || survey->column || !layout->axis_count) return false;
  ExprList fastest = layout->rows[layout->axis_count - 1].indices;
  Access target = access_at(ir, store->target, store->subscripts);
  return fastest.count && stride_along(ir, &target, fastest.items[fastest.count - 1]) != 1;
}

// A few elements of a large target may get much of a long stream of updates.
static void add_hashed_tallies(const Survey *survey, Layout *layout) {
  Compilation *c = survey->c;
  int stores = 0;
  FOR_EACH (store, survey->stage->stores) {
    if (store->mode != STORE_ATOMIC) continue;
    if (store->target->buffer->strides || ++stores > MOST_HASHED ||
        !range_fits(tensor_elements(c->ir, store->target)->range, TYPE_I32))
      return;
  }
  if (layout->exchanged || update_count(c->ir, survey->stage) < 8 * threads_to_fill(c)) return;
  layout->schedule = "scatter";
  layout->hashes_tallies = true;
  layout->tallies = layout->tally_slices = 1;
  layout->blocks = (int)smaller((int64_t)(1.5 * threads_to_fill(c)) / block_threads(layout),
                                layout_tiles(c->ir, survey->stage, layout)->range.high);
}

void relieve_atomics(const Survey *survey, Layout *layout) {
  const Store *store = first_atomic_store(survey->stage);
  if (!store) return;
  // Shared memory settles meetings of 32-bit integers itself. Other types retry until they get in.
  bool is_settled = add_tallies(survey, layout) &&
                    (layout->tallies == WARP || (type_is_integer(store->target->type) &&
                                                 type_info[store->target->type].bytes == 4));
  layout->combines_updates = !is_settled && lanes_may_meet(survey, store, layout);
  if (layout->combines_updates && !layout->tallies) add_hashed_tallies(survey, layout);
}
