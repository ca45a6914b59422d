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

Work product_work(const Product *p, Tiles tiles) {
  Arena *arena = p->ir->arena;
  Work work = {.blocks = tiles_in_all(p, tiles)};
  AccessList accesses = find_accesses(p->ir, p->stage);
  AccessList more = p->addend ? find_accesses(p->ir, p->addend->stage) : (AccessList){0};
  FOR_EACH (access, more)
    if (access->read && (access->read->uses & levels_of(p->addend->depth)))
      PUSH(arena, accesses, *access);
  count_footprints(p->c, &work, accesses);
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
