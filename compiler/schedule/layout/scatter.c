#include "compiler/codegen/function.h"
#include "compiler/ir/range.h"
#include "compiler/schedule/layout/layouts.h"
#include "compiler/stage/domain.h"

enum { TALLY_BYTES = 32768, UPDATES_FOR_A_CELL = 16 };

// What one copy of all the targets takes, or 0 if they cannot be copied.
static int64_t copy_bytes(Ir *ir, const Stage *stage) {
  int64_t bytes = 0;
  FOR_EACH (store, stage->stores) {
    if (store->mode != STORE_ATOMIC) continue;
    const Expr *elements = tensor_elements(ir, store->target);
    if (!is_constant(elements) || !range_within(elements->range, 1, TALLY_BYTES) ||
        store->target->buffer->strides || !store->may_collide)
      return 0;
    bytes += elements->as.value.integer * type_info[store->target->type].bytes;
  }
  return bytes <= TALLY_BYTES ? bytes : 0;
}

void add_tallies(const Survey *survey, Layout *layout) {
  Compilation *c = survey->c;
  const Stage *stage = survey->stage;
  int64_t bytes = copy_bytes(c->ir, stage);
  if (!bytes || layout->blocks || layout->cluster || layout->tile_sums || layout->exchanged) return;
  int blocks = (int)(1.5 * threads_to_fill(c)) / block_threads(layout);
  blocks = (int)smaller(blocks, 6 * (int64_t)c->facts->target.multiprocessors);
  blocks = (int)smaller(blocks, layout_tiles(c->ir, stage, layout)->range.high);
  double updates = 0;
  FOR_EACH (store, stage->stores)
    if (store->mode == STORE_ATOMIC) updates += typical_points(c->ir, store->indices);
  bool fixed = is_constant(layout_tiles(c->ir, stage, layout));
  if (!blocks || (fixed && updates < (double)blocks * (double)bytes / 4)) return;
  layout->schedule = "scatter";
  layout->blocks = blocks;
  layout->tallies = power_of_two_for(updates / blocks / (double)bytes * 4 / UPDATES_FOR_A_CELL,
                                     (int)smaller(WARP, TALLY_BYTES / bytes));
}
