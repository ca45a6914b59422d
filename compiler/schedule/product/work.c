#include "compiler/schedule/product/work.h"

#include "compiler/schedule/product/operand.h"
#include "compiler/stage/domain.h"

#include <math.h>

Tiles flat_tiles(const Product *p, const int *lengths, int step) {
  Tiles tiles = {.lengths = {lengths[LEFT], lengths[RIGHT]},
                 .depth = ceil(typical_points(p->ir, p->depth) / step) * step};
  for (int side = 0; side < SIDES; side++)
    tiles.counts[side] = ceil(typical_points(p->ir, p->sides[side].indices) / lengths[side]);
  return tiles;
}

double tiles_in_all(const Product *p, Tiles tiles) {
  return typical_points(p->ir, p->batch) * tiles.counts[LEFT] * tiles.counts[RIGHT];
}

double padded_terms(const Product *p, Tiles tiles) {
  return tiles_in_all(p, tiles) * tiles.lengths[LEFT] * tiles.lengths[RIGHT] * tiles.depth;
}

// Neighbours in a tile whose results lie apart, as when a batch index is a tensor's last, each
// write part of a sector. The rest of its line comes from a much later tile, so unless the tensor
// stays in L2, the memory reads and writes that line again for each of them.
static void count_scattered_store(const Product *p, const Store *store, Work *work) {
  double stride = INFINITY;
  for (int side = 0; side < SIDES; side++)
    FOR_EACH (index, p->sides[side].indices) {
      double own = store_stride_along(p->ir, store, *index);
      if (own > 0) stride = fmin(stride, own);
    }
  if (stride <= 1 || isinf(stride)) return;
  double bytes = type_info[store->target->type].bytes;
  double results = typical_points(p->ir, p->stage->rows);
  work->l2_bytes += results * fmin(stride * bytes, SECTOR_BYTES);
  if (results * bytes > p->c->facts->target.l2_bytes)
    work->memory_bytes += results * (2 * fmin(stride * bytes, LINE_BYTES) - bytes);
}

Work product_work(const Product *p, Tiles tiles) {
  Arena *arena = p->ir->arena;
  Work work = {.blocks = tiles_in_all(p, tiles)};
  AccessList accesses = find_accesses(p->ir, p->stage);
  AccessList more = p->addend ? find_accesses(p->ir, p->addend->stage) : (AccessList){0};
  FOR_EACH (access, more)
    if (access->read && (access->read->uses & levels_of(p->addend->depth)))
      PUSH(arena, accesses, *access);
  count_footprints(p->c, &work, accesses);
  FOR_EACH (store, p->stage->stores) count_scattered_store(p, store, &work);
  double results = typical_points(p->ir, p->stage->rows);
  count_expressions(arena, &work, stage_roots(arena, p->stage), results);
  work.instructions += 4 * results * (p->stage->stores.count + epilogue_reads(p).count);
  for (int side = 0; side < SIDES; side++) {
    double loaded = work.blocks * tiles.lengths[side] * tiles.depth;
    count_expressions(arena, &work, p->sides[side].operands, loaded);
    FOR_EACH (operand, p->sides[side].operands) {
      const Expr *read = main_read(p->ir, *operand);
      if (read) work.l2_bytes += loaded * type_info[read->as.tensor->type].bytes;
    }
  }
  return work;
}
