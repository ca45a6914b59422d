// Fills in the hooks of tk::WgmmaProduct.
#include "compiler/schedule/product/wgmma.h"

#include "compiler/codegen/wait.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/format.h"
#include "compiler/schedule/product/operand.h"
#include "compiler/schedule/product/promotion.h"
#include "compiler/schedule/product/sparse.h"
#include "compiler/schedule/product/tma_loader.h"
#include "compiler/schedule/product/work.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>

enum { PIECE = 8 }; // elements in 16 bytes

// Of the multiplying or the waiting on memory, whichever is shorter.
static const double UNHIDDEN_SHARE = 0.15;

static const char *const teamwork_names[] = {"alone", "cooperative", "deferring", "ping_pong"};

static bool all_have_boxes(const Tiled *t, StoreList stores) {
  TmaBox box;
  FOR_EACH (store, stores)
    if (!is_integer((*store)->condition, 1) ||
        patch_box(t->p, *store, t->sides[LEFT], t->sides[RIGHT], &box))
      return false;
  return true;
}

static const Expr *emit_writer(Tiled *t, StoreList stores, bool by_tma) {
  Ir *ir = t->p->ir;
  Emitter *e = &t->e;
  Point at = point_parameters(t, "column", 1);
  const Expr *output = counter(ir, "output", ir_integer(ir, stores.count));
  const Expr *what =
      by_tma ? typed_parameter(ir, "address", "unsigned")
             : local_element(ir, local_of_type(ir, "value", TYPE_F32), TYPE_F32, (ExprList){0});
  Scope *around = e->scope;
  const Expr *hook = open_lambda(e, "write", at.batch, at.row_tile, at.column_tile, output, at.row,
                                 at.column, what, NULL);
  Scope *body = e->scope;
  Spot *spot = spot_at(t, at, 1);
  for (int i = 0; i < stores.count; i++) {
    open_if(e, simple(ir, OP_EQUAL, output, ir_integer(ir, i)));
    if (by_tma) {
      TmaBox box;
      patch_box(t->p, stores.items[i], t->sides[LEFT], t->sides[RIGHT], &box);
      evaluate(e, call(ir, TYPE_BOOL, "tk::store_box", add_view(ir, &t->function.views, box.view),
                       box_corner(spot, &box), what, NULL));
    } else {
      store_element(spot, stores.items[i], what);
    }
    leave_to(e, body);
  }
  leave_to(e, around);
  return hook;
}

// The hook `write`, or null unless all the stores go in whole aligned pieces of 16 bytes.
static const Expr *emit_piece_writer(Tiled *t, StoreList stores) {
  Ir *ir = t->p->ir;
  Emitter *e = &t->e;
  Point at = point_parameters(t, "eight", PIECE);
  const Expr *output = counter(ir, "output", ir_integer(ir, stores.count));
  const Expr *piece = typed_parameter(ir, "piece", "tk::PatchPiece");
  Scope *around = e->scope;
  const Expr *hook = open_lambda(e, "write", at.batch, at.row_tile, at.column_tile, output, at.row,
                                 at.column, piece, NULL);
  Scope *body = e->scope;
  Spot *spot = spot_at(t, at, PIECE);
  bool is_whole = true;
  for (int i = 0; i < stores.count; i++) {
    const Store *store = stores.items[i];
    const Expr *guard = both(ir, spot_inside(spot, EVERY_AXIS), spot_value(spot, store->condition));
    Run run;
    is_whole = spot_run(spot, store->target, store->subscripts, guard, &run) &&
               run.element == spot->lane && run.alignment >= 2 * PIECE && !run.from && !run.to;
    if (!is_whole) break;
    open_if(e, both(ir, simple(ir, OP_EQUAL, output, ir_integer(ir, i)), run.wanted));
    evaluate(e, call(ir, TYPE_BOOL, "tk::store_piece", run.address, piece, NULL));
    leave_to(e, body);
  }
  leave_to(e, around);
  return is_whole ? hook : withdraw_hook(t);
}

// The hook `read`, or null unless `read` comes in aligned pieces of 16 bytes.
static const Expr *emit_reader(Tiled *t, const Expr *read) {
  Ir *ir = t->p->ir;
  Point at = point_parameters(t, "eight", PIECE);
  const Expr *out = array_parameter(ir, "out", TYPE_F32, "tk::Piece", 0);
  Scope *around = t->e.scope;
  const Expr *hook = open_lambda(&t->e, "read", at.batch, at.row_tile, at.column_tile, at.row,
                                 at.column, out, NULL);
  Spot *spot = spot_at(t, at, PIECE);
  Run run;
  bool aligned = spot_piece(spot, read, ir_bool(ir, true), &run);
  if (aligned) assign(&t->e, array_item(ir, out, 0, NULL), piece_of(ir, &run));
  leave_to(&t->e, around);
  return aligned ? hook : withdraw_hook(t);
}

// Prefetches the tensor maps, for which the first loads would otherwise wait one after another.
static void emit_prefetch(Tiled *t) {
  Ir *ir = t->p->ir;
  ExprList maps = {0};
  FOR_EACH (view, t->function.views)
    PUSH(ir->arena, maps, local_element(ir, view->local, TYPE_BOOL, (ExprList){0}));
  Payload prefetch = {.function = "tk::prefetch_maps"};
  evaluate(&t->e, ir_node(ir, OP_CALL, TYPE_BOOL, prefetch, maps.count, maps.items));
}

static void size_launch(Tiled *t, const WgmmaShape *shape) {
  Ir *ir = t->p->ir;
  int cluster = cluster_size(shape);
  const Expr *clusters = tile_total(t);
  int64_t resident = t->p->c->facts->target.multiprocessors / cluster;
  // Take the fewest blocks that need no more waves: they draw less power, so the clock runs faster.
  if (is_constant(clusters) && clusters->range.low > resident && shape->split_k == 1 &&
      shape->teamwork != PING_PONG && !shape->is_sparse)
    resident = divide_up(clusters->range.low, divide_up(clusters->range.low, resident));
  if (shape->split_k == 1) {
    t->function.most_blocks = scaled(ir, clusters, cluster);
    clusters = simple(ir, OP_MIN, clusters, ir_integer(ir, resident));
  }
  t->function.blocks = scaled(ir, clusters, cluster);
  t->function.threads = shape->teamwork == ALONE ? 256 : 384;
  t->function.resident_blocks = 1;
  t->function.cluster = cluster > 1 ? cluster : 0;
  t->function.shared_bytes = shape->shared_bytes;
  t->function.arch_specific = true;
}

static const char *describe(const Product *p, const WgmmaShape *shape) {
  static const char *const teamwork[] = {"", "", ", stores deferred", ", ping-pong"};
  Text text = {.arena = p->ir->arena};
  text_printf(&text, "product by wgmma%s, tiles of %d x %d, a ring of %d%s", describe_terms(p),
              shape->lengths[LEFT], shape->lengths[RIGHT], shape->slots, teamwork[shape->teamwork]);
  for (int side = 0; side < SIDES; side++)
    if (shape->sharing[!side] > 1)
      text_printf(&text, ", '%s' shared by %d blocks",
                  operand_name(p->ir, p->sides[side].operands.items[0]), shape->sharing[!side]);
  if (p->diagonal_blocks) text_printf(&text, ", %d groups to a tile", p->diagonal_blocks);
  if (shape->split_k > 1) text_printf(&text, ", split-K over %d blocks", shape->split_k);
  if (shape->is_sparse) text_add(&text, describe_skipping(p));
  return text_string(&text);
}

// The shape's own model gives the time, since it knows how the warpgroups overlap.
void propose_wgmma(const Product *given, const WgmmaShape *shape, Proposal *proposal) {
  Product p = shape->swapped ? with_sides_swapped(given) : *given;
  const Target *target = &p.c->facts->target;
  Tiles tiles = {{shape->tile_counts[LEFT], shape->tile_counts[RIGHT]},
                 {shape->lengths[LEFT], shape->lengths[RIGHT]},
                 shape->steps * step_terms(&p)};
  Work work = product_work(&p, tiles);
  proposal->words = describe(&p, shape);
  proposal->details = shape->swapped ? "; sides swapped" : NULL;
  if (shape->is_sparse) {
    const Expr *one = ir_integer(p.ir, 1);
    proposal->zeroed =
        scratch_tensor(p.c, "tickets", TYPE_I32, 1, COPY_ARRAY(p.ir->arena, &one, 1));
  }
  double busy = shape->busy_cycles / target->megahertz,
         moving = work.memory_bytes / target->memory_rate;
  proposal->cost =
      (Cost){LAUNCH_MICROSECONDS + fmax(busy, moving) + UNHIDDEN_SHARE * fmin(busy, moving),
             work.operations + 2 * padded_terms(&p, tiles) * p.terms.count, work.memory_bytes, true,
             work.blocks};
}

static SkeletonShape output_shape(const Tiled *t, StoreList patched, bool by_tma, bool in_pieces) {
  SkeletonShape output = {.arena = t->shape.arena};
  shape_type(&output, "Element", patched.count ? patched.items[0]->target->type : TYPE_BF16);
  shape_int(&output, "count", patched.count);
  shape_bool(&output, "by_tma", by_tma);
  shape_bool(&output, "in_pieces", in_pieces);
  shape_bool(&output, "reads", t->patched_read);
  return output;
}

static void add_own_fields(Tiled *t, const WgmmaShape *shape) {
  int sharers = shape->teamwork == COOPERATIVE || shape->teamwork == DEFERRING ? 256 : 128;
  int points = shape->lengths[LEFT] * shape->lengths[RIGHT] / sharers;
  shape_int(&t->shape, "slots", shape->slots);
  shape_enum(&t->shape, "teamwork", "tk::Teamwork", teamwork_names[shape->teamwork]);
  shape_int(&t->shape, "cluster_rows", shape->sharing[LEFT]);
  shape_int(&t->shape, "cluster_columns", shape->sharing[RIGHT]);
  shape_int(&t->shape, "split_k", shape->split_k);
  shape_int(&t->shape, "partial_columns", shape->partial_columns);
  shape_int(&t->shape, "diagonal_blocks", (int)larger(t->p->diagonal_blocks, 1));
  shape_bool(&t->shape, "sparse", shape->is_sparse);
  shape_int(&t->shape, "scaled_steps", t->p->addend_scale ? (int)addend_steps(t->p)->range.low : 0);
  shape_bool(&t->shape, "rolled_epilogue", needs_rolled_epilogue(t->p, points));
}

Function lower_wgmma(const Product *given, const WgmmaShape *shape, const Tensor *tickets) {
  Product p = shape->swapped ? with_sides_swapped(given) : *given;
  Ir *ir = p.ir;
  Tiled *t = tiled_start(&p, 1, 1, 1);
  t->depth = depth_tiling(&p);
  bool along[SIDES];
  for (int side = 0; side < SIDES; side++) {
    t->sides[side] = tile_side(&p, side, shape->lengths[side], t->depth, &along[side]);
    t->spare_tiles[side] = shape->sharing[side] - 1;
    shape_part(&t->shape, side_name(side), side_shape(t, side, shape->lengths[side], along[side]));
  }
  StoreList patched = patched_stores(&p, shape);
  bool by_tma = all_have_boxes(t, patched);

  const Expr *hooks[8] = {plus(ir, tiling_count(ir, t->depth), addend_steps(&p))};
  if (shape->is_sparse) hooks[0] = emit_sparse_tiles(t, tickets, !along[LEFT] || !along[RIGHT]);
  for (int side = 0; side < SIDES; side++) {
    hooks[1 + side] = emit_tma_loader(t, shape, side, along[side]);
    const Statement *loader = t->function.body.items[t->function.body.count - 1];
    shape_bool(&t->shape, side == LEFT ? "left_is_input" : "right_is_input",
               touches_only_inputs(p.c, &t->function, loader));
  }
  shape_bool(&t->shape, WAITS_ITSELF, false);
  hooks[4] = emit_promotion(t, promoted_terms(&p), shape->lengths[RIGHT]);
  const Expr *read = shape->teamwork == DEFERRING ? patchable_read(&p, patched) : NULL;
  if (read && (hooks[6] = emit_reader(t, read))) t->patched_read = read;
  hooks[3] = emit_epilogue(t, 2, &patched);
  bool in_pieces = !by_tma && (hooks[5] = emit_piece_writer(t, patched));
  if (patched.count && !in_pieces) hooks[5] = emit_writer(t, patched, by_tma);
  shape_part(&t->shape, "Output", output_shape(t, patched, by_tma, in_pieces));
  add_own_fields(t, shape);
  emit_prefetch(t);
  if (type_info[p.format].bytes == 1)
    evaluate(&t->e, call(ir, TYPE_BOOL, "tk::allow_8_bit_wgmma", NULL));
  size_launch(t, shape);
  int count = p.addend_scale ? COUNT_OF(hooks) : 5 + !!hooks[5] + !!hooks[6];
  if (p.addend_scale) hooks[7] = spot_value(spot_start(&t->e, 1), p.addend_scale);
  for (int i = 0; i < count; i++)
    if (!hooks[i]) hooks[i] = ir_integer(ir, 0);
  return call_skeleton(t, "tk::WgmmaProduct", hooks, count);
}
