#include "compiler/codegen/in_place.h"

#include "compiler/codegen/loads.h"
#include "compiler/stage/access.h"

void find_hazards(Tile *tile, const Stage *stage, Function *function) {
  FOR_EACH (store, stage->stores) {
    Hazard hazard = store_hazard(tile->ir, stage, store);
    if (hazard != HAZARD_NONE) PUSH(tile->ir->arena, function->contended, store->target->buffer);
    if (hazard > tile->hazard) tile->hazard = hazard;
  }
  if (tile->hazard > (tile->layout->resident ? HAZARD_ALONG_ROW : HAZARD_IN_ROW))
    arena_abandon(tile->ir->arena, fail(TK_ERROR_INTERNAL, "'%s' would be overwritten too early",
                                        stage_name(stage)));
}

static void load_constants(Tile *tile, Place *resident, bool has_reduced) {
  Arena *arena = tile->ir->arena;
  ExprList roots = stage_roots(arena, &tile->stage), reads = {0};
  ExprList nodes = walk_all(arena, roots.items, roots.count, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ && !((*node)->needs & ~stage_row_levels(&tile->stage)) &&
        !map_get(&tile->results, *node) && (has_reduced || !(*node)->nesting))
      PUSH(arena, reads, *node);
  Place place = place_copy(tile);
  load_reads(tile, &place, reads);
  FOR_EACH (read, reads) {
    map_put(&tile->results, *read, placed(&place, *read));
    PUSH(arena, tile->done, *read);
    if (resident) place_settle(resident, *read, placed(&place, *read));
  }
}

void load_row_constants(Tile *tile) {
  if (tile->hazard) load_constants(tile, NULL, false);
}

// Whether all that a barrier would guard is loaded before the row is reduced. No block of a cluster
// gets past that reduction until all have reached it, so it serves as the barrier.
static bool reduction_is_the_barrier(const Tile *tile) {
  if (!tile->layout->cluster || tile->hazard != HAZARD_IN_ROW) return false;
  ExprList reads = stage_reads(tile->ir->arena, &tile->stage);
  FOR_EACH (read, reads)
    if ((*read)->nesting) return false;
  return true;
}

void await_row_constants(Tile *tile) {
  if (!reduction_is_the_barrier(tile)) return;
  Scope *around = tile->e->scope;
  open_unrolled(tile->e, place_loops(&tile->rows, SLOT_MASK | LANE_MASK), (ExprList){0});
  FOR_EACH (read, tile->done) {
    const Expr *value = map_get(&tile->results, *read);
    evaluate(tile->e, call(tile->ir, TYPE_BOOL, "tk::await_load", value, NULL));
  }
  leave_to(tile->e, around);
}

static const char *row_barrier(const Tile *tile) {
  const Layout *layout = tile->layout;
  if (layout->cluster) return "tk::sync_cluster";
  int span = layout->column_slowest ? block_threads(layout) : layout->column.threads;
  return WARP % span == 0 ? "__syncwarp" : "__syncthreads";
}

void load_before_stores(Tile *tile, Place *resident) {
  if (!tile->hazard || reduction_is_the_barrier(tile)) return;
  add_comment(tile->e, "Load all that the row reads of what it overwrites");
  load_constants(tile, resident, true);
  if (tile->hazard == HAZARD_ALONG_ROW)
    load_reads(tile, resident, stage_roots(tile->ir->arena, &tile->stage));
  if (tile->layout->column.threads > 1 || tile->layout->cluster)
    evaluate(tile->e, call(tile->ir, TYPE_BOOL, row_barrier(tile), NULL));
}
