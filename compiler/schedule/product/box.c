#include "compiler/schedule/product/box.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/prove.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/format.h"
#include "compiler/schedule/product/operand.h"
#include "compiler/stage/domain.h"

#include <math.h>

enum {
  PATCH_ROWS = 16,
  PIECE_BYTES = 16,
  SWIZZLE_BYTES = 128,
  FARTHEST_CORNER = 0x7fff0000,
  MOST_SEAMS = 6,
  WIDEST_TILE = 256
};

// An axis with less than this would leave most of a box empty.
enum { SHORTEST_INNER_AXIS = 24 };

// Windows bear shorter ones, since joining their axes would take a copy of each window.
enum { SHORTEST_WINDOW = 16 };

static const double MOST_OVERHANG = 1.25;

static const char TOO_MANY_AXES[] = "has more than five axes that cannot be joined";

// A subscript that is linear and stays inside its dimension becomes strides of its indices. Any
// other is kept as a coordinate, so that TMA gives 0 where it leaves the dimension.
typedef struct {
  const Tensor *tensor;
  const Expr *const *subscripts;
  const Expr *offset;
  const Expr *indices[MAX_LEVELS], *strides[MAX_LEVELS];
  bool kept[MAX_RANK];
  Levels in_kept;
} Addressing;

// The index in a term, which is then `*factor` times that index.
static const Expr *index_of_term(Ir *ir, Term term, const Expr **factor) {
  const Expr *atom = term.atom;
  *factor = ir_integer(ir, term.factor);
  if (atom->op == OP_MULTIPLY && is_known_at_launch(ir->arena, atom->args[1])) {
    *factor = scaled(ir, atom->args[1], term.factor);
    atom = atom->args[0];
  }
  return atom->op == OP_INDEX && (*factor)->range.low >= 0 ? atom : NULL;
}

static bool becomes_strides(Ir *ir, const Expr *subscript, const Expr *extent) {
  Linear sum = linear_of(subscript);
  const Expr *factor;
  for (int i = 0; i < sum.count; i++)
    if (!is_known_at_launch(ir->arena, sum.terms[i].atom) &&
        !index_of_term(ir, sum.terms[i], &factor))
      return false;
  return is_integer(simple(ir, OP_GREATER_EQUAL, subscript, ir_integer(ir, 0)), 1) &&
         is_integer(below(ir, subscript, extent), 1);
}

static void add_strides(Ir *ir, Addressing *a, const Expr *subscript, const Expr *stride) {
  Linear sum = linear_of(subscript);
  for (int i = 0; i < sum.count; i++) {
    const Expr *factor, *index = index_of_term(ir, sum.terms[i], &factor);
    if (!index) continue;
    int level = index->as.number;
    const Expr *step = times(ir, factor, stride);
    a->indices[level] = index;
    a->strides[level] = a->strides[level] ? plus(ir, a->strides[level], step) : step;
    subscript = substitute(ir, subscript, index, index_low(index));
  }
  a->offset = plus(ir, a->offset, times(ir, subscript, stride));
}

// A subscript that uses both `depth` and other indices is kept in any case.
static Addressing addressing_keeping(Ir *ir, const Tensor *tensor, const Expr *const *subscripts,
                                     Levels depth) {
  Addressing a = {tensor, subscripts, .offset = ir_integer(ir, 0)};
  for (int d = 0; d < tensor->rank; d++) {
    Levels uses = subscripts[d]->uses;
    a.kept[d] = ((uses & depth) && (uses & ~depth)) ||
                !becomes_strides(ir, subscripts[d], tensor->shape[d]);
    if (a.kept[d])
      a.in_kept |= subscripts[d]->uses;
    else
      add_strides(ir, &a, subscripts[d], tensor_stride(ir, tensor, d));
  }
  return a;
}

static Addressing addressing_of(Ir *ir, const Tensor *tensor, const Expr *const *subscripts) {
  return addressing_keeping(ir, tensor, subscripts, 0);
}

static bool continues(Ir *ir, const Addressing *a, const Expr *outer, const Expr *inner) {
  const Expr *stride = a->strides[inner->as.number];
  return stride && !(a->in_kept & (outer->uses | inner->uses)) &&
         a->strides[outer->as.number] == times(ir, stride, index_extent(ir, inner));
}

static bool continues_in_side(const Product *p, int side, const Expr *outer, const Expr *inner) {
  FOR_EACH (operand, p->sides[side].operands) {
    const Expr *read = as_read(p->ir, *operand);
    if (!read) continue;
    Addressing a = addressing_of(p->ir, read->as.tensor, read->args);
    if (!continues(p->ir, &a, outer, inner)) return false;
  }
  return true;
}

static TileAxes depth_from(const Product *p, ExprList indices, int first_inner) {
  TileAxes tiling = {0};
  for (int i = 0; i < first_inner; i++)
    PUSH(p->ir->arena, tiling, tile_axis(p->ir, list_slice(indices, i, i + 1), 1));
  PUSH(p->ir->arena, tiling,
       tile_axis(p->ir, list_slice(indices, first_inner, indices.count), step_terms(p)));
  return tiling;
}

// Whether an operand has windows along the depth's indices before `first`, all inside its tensor.
static bool has_inner_windows(const Product *p, int first) {
  Levels outer = levels_of(list_slice(p->depth, 0, first)), rows = stage_row_levels(p->stage);
  for (int side = 0; side < SIDES; side++) {
    const Expr *read = p->sides[side].operands.items[0];
    if (read->op != OP_READ || operand_stride_along(p->ir, read, innermost(p->depth)) != 1)
      continue;
    for (int d = 0; d < read->count; d++)
      if ((read->args[d]->uses & outer) && (read->args[d]->uses & rows)) return true;
  }
  return false;
}

// Where both operands lie across the depth, a step may be a brick of it. Only the outermost axis
// overhangs, since past the end of a window there are other elements, and not zeros.
static TileAxes depth_in_bricks(const Product *p) {
  TileAxes tiling = depth_from(p, p->depth, p->depth.count - 1);
  int left = step_terms(p);
  for (int i = tiling.count - 1; i >= 0; i--) {
    int zeros = (int)smaller(known_zeros(tiling.items[i].extent), __builtin_ctz(left));
    left /= tiling.items[i].box = i ? 1 << zeros : left;
  }
  return tiling;
}

TileAxes depth_tiling(const Product *p) {
  Ir *ir = p->ir;
  if (has_filter_gradient(p) && is_transposed(p, LEFT) && is_transposed(p, RIGHT))
    return depth_in_bricks(p);
  ExprList depth = p->depth, reordered = {0};
  int first = depth.count - 1;
  while (first && continues_in_side(p, LEFT, depth.items[first - 1], depth.items[first]) &&
         continues_in_side(p, RIGHT, depth.items[first - 1], depth.items[first]))
    first--;
  double run = typical_points(ir, list_slice(depth, first, depth.count));
  if (run >= SHORTEST_INNER_AXIS || (run >= SHORTEST_WINDOW && has_inner_windows(p, first)))
    return depth_from(p, depth, first);
  const Expr *longest = depth.items[0];
  FOR_EACH (index, depth)
    if (typical_extent(ir, *index) > typical_extent(ir, longest)) longest = *index;
  if (typical_extent(ir, longest) < SHORTEST_INNER_AXIS) return depth_from(p, depth, 0);
  FOR_EACH (index, depth)
    if (*index != longest) PUSH(ir->arena, reordered, *index);
  PUSH(ir->arena, reordered, longest);
  return depth_from(p, reordered, depth.count - 1);
}

// Writing part of a sector is slow, so a long run of the output is worth some overhang.
static int run_to_store(double length) {
  int run = BOX_WIDTH;
  while (run > 1 && ceil(length / run) * run > MOST_OVERHANG * length) run /= 2;
  return run;
}

TileAxes side_axes(const Product *p, int side) {
  Ir *ir = p->ir;
  ExprList indices = p->sides[side].indices;
  const Store *store = &p->stage->stores.items[0];
  Addressing output = addressing_of(ir, store->target, store->subscripts);
  if (!indices.count) return flat_tiling(ir, indices, 1);
  TileAxes axes = {0};
  for (int first = 0, end = 1; end <= indices.count; end++) {
    if (end < indices.count) {
      const Expr *outer = indices.items[end - 1], *inner = indices.items[end];
      // Left apart, they fill tiles just as well, and the output has a box too.
      bool fills_boxes = known_zeros(index_extent(ir, inner)) >= __builtin_ctz(BOX_WIDTH);
      if (continues_in_side(p, side, outer, inner) &&
          (!fills_boxes || continues(ir, &output, outer, inner)))
        continue;
    }
    PUSH(ir->arena, axes, tile_axis(ir, list_slice(indices, first, end), 1));
    first = end;
  }
  TileAxis *inner = &axes.items[axes.count - 1];
  if (axes.count > 1 && store_stride_along(ir, store, innermost(indices)) == 1)
    inner->box = run_to_store(typical_length(ir, inner));
  return axes;
}

// Doubles one box at a time, wherever that wastes least, and the innermost among equals.
TileAxes with_boxes(Ir *ir, TileAxes axes, int length, int least_inner_box) {
  TileAxes tiling = axes;
  tiling.items = COPY_ARRAY(ir->arena, axes.items, axes.count);
  TileAxis *inner = &tiling.items[tiling.count - 1];
  inner->box =
      length & (length - 1) ? length : (int)smaller(larger(least_inner_box, inner->box), length);
  for (int covered = inner->box; covered < length; covered *= 2) {
    TileAxis *best = inner;
    double fewest = 0;
    FOR_EACH (axis, tiling) {
      axis->box *= 2;
      double count = typical_tile_count(ir, tiling);
      axis->box /= 2;
      if (!fewest || count <= fewest) best = axis, fewest = count;
    }
    best->box *= 2;
  }
  return tiling;
}

typedef struct {
  const Product *p;
  Addressing a;
  TmaBox *box;
  Levels tiled;
} BoxBuilder;

static const char *add_dimension(BoxBuilder *b, ViewDimension dimension, const Expr *corner) {
  View *view = &b->box->view;
  if (view->rank == MAX_MAP_RANK) return TOO_MANY_AXES;
  b->box->corner[view->rank] = corner;
  view->dimensions[view->rank++] = dimension;
  return NULL;
}

// No copy starts while an index has no values, so a dimension that it spans is not empty.
static bool is_never_empty(const Product *p, const Expr *extent) {
  for (int i = 0; i < 2; i++)
    FOR_EACH (index, i ? p->depth : p->stage->rows)
      if (index_extent(p->ir, *index) == extent) return true;
  return extent->range.low > 0;
}

static const char *add_kept(BoxBuilder *b, int d, int box, int step) {
  Ir *ir = b->p->ir;
  const Tensor *tensor = b->a.tensor;
  const Expr *corner = b->a.subscripts[d];
  b->a.kept[d] = false;
  if (!is_never_empty(b->p, tensor->shape[d])) return "may be empty";
  if (!range_within(corner->range, -FARTHEST_CORNER, FARTHEST_CORNER)) {
    corner = simple(ir, OP_MIN, corner, ir_integer(ir, FARTHEST_CORNER));
    corner = simple(ir, OP_MAX, corner, ir_integer(ir, -FARTHEST_CORNER));
  }
  ViewDimension dimension = {tensor->shape[d], tensor_stride(ir, tensor, d), box * step, step};
  return add_dimension(b, dimension, corner);
}

static const char *add_kept_axis(BoxBuilder *b, const TileAxis *axis, int box) {
  Ir *ir = b->p->ir;
  const Expr *index = axis->indices.items[0];
  int found = 0, d = 0;
  for (int i = 0; i < b->a.tensor->rank; i++)
    if (b->a.subscripts[i]->uses & index->uses) found++, d = i;
  const Expr *subscript = b->a.subscripts[d];
  Linear sum = linear_of(subscript);
  int64_t step = linear_factor(&sum, index);
  if (axis->indices.count > 1 || found > 1 || !range_within((Range){step, step}, 1, BOX_WIDTH) ||
      (minus(ir, subscript, scaled(ir, index, step))->uses & b->tiled))
    return "is gathered, or its windows do not line up with tiles";
  if (!b->box->view.rank && known_zeros(substitute(ir, subscript, index, index_low(index))) <
                                __builtin_ctz(aligned_pitch(b->a.tensor->type)))
    return "has windows that do not start at multiples of 16 bytes";
  // Past the end of K there would be other elements, and not zeros.
  if ((index->uses & levels_of(b->p->depth)) && known_zeros(axis->extent) < __builtin_ctz(box))
    return "has windows whose length is not a multiple of 128 bytes";
  return add_kept(b, d, box, (int)step);
}

static const char *add_axis(BoxBuilder *b, const TileAxis *axis, int box) {
  Ir *ir = b->p->ir;
  if (levels_of(axis->indices) & b->a.in_kept) return add_kept_axis(b, axis, box);
  const Expr *flat = flat_position(ir, axis->indices), *outer = NULL;
  if (!axis->indices.count) // a vector's one row, for which any pitch will do
    return add_dimension(b, (ViewDimension){axis->extent, ir_integer(ir, BOX_WIDTH), box, 1}, flat);
  FOR_EACH (index, axis->indices) {
    if (outer && !continues(ir, &b->a, outer, *index))
      return "has short axes that cannot be joined";
    outer = *index;
  }
  const Expr *stride = b->a.strides[innermost(axis->indices)->as.number];
  if (!stride || is_integer(stride, 0)) return "repeats its elements";
  return add_dimension(b, (ViewDimension){axis->extent, stride, box, 1}, flat);
}

// One dimension, in pieces of 16 bytes, serves all the indices of which a box takes one value.
static const char *add_others_as_one(BoxBuilder *b) {
  Ir *ir = b->p->ir;
  const Expr *corner = ir_integer(ir, 0), *extent = ir_integer(ir, 1);
  int piece = PIECE_BYTES / type_info[b->a.tensor->type].bytes;
  for (int level = 0; level < MAX_LEVELS; level++) {
    const Expr *index = b->a.indices[level], *stride = b->a.strides[level];
    if (!index || (index->uses & b->tiled)) continue;
    int64_t step = stride->range.low / piece;
    if (step < 0 || !is_integer(stride, step * piece) || !is_constant(index_extent(ir, index)))
      return TOO_MANY_AXES;
    corner = plus(ir, corner, scaled(ir, minus(ir, index, index_low(index)), step));
    extent = plus(ir, extent, scaled(ir, shifted(ir, index_extent(ir, index), -1), step));
  }
  if (is_integer(extent, 1)) return NULL;
  return add_dimension(b, (ViewDimension){extent, ir_integer(ir, piece), 1, 1}, corner);
}

// A box in fewer dimensions. A cluster's spare tile then reaches other elements, and not zeros, so
// this serves only loads.
static const char *build_compact_box(const Product *p, Addressing a, TileAxes edges, TmaBox *box) {
  *box = (TmaBox){.view = {a.tensor, a.offset, .swizzle_bytes = SWIZZLE_BYTES}};
  BoxBuilder b = {p, a, box, 0};
  const char *refusal = NULL;
  FOR_EACH (edge, edges)
    if (edge->box > 1) b.tiled |= levels_of(edge->indices);
  FOR_EACH (edge, edges)
    if (!refusal && edge->box > 1) refusal = add_axis(&b, edge, edge->box);
  if (!refusal) refusal = add_others_as_one(&b);
  for (int d = 0; d < a.tensor->rank && !refusal; d++)
    if (b.a.kept[d]) refusal = add_kept(&b, d, 1, 1);
  return refusal ? refusal : view_refusal(&box->view);
}

// The box spans `edges`, the fastest first, and one value of every other index.
static const char *build_box(const Product *p, Addressing a, TileAxes edges, TmaBox *box) {
  Ir *ir = p->ir;
  *box = (TmaBox){.view = {a.tensor, a.offset, .swizzle_bytes = SWIZZLE_BYTES}};
  BoxBuilder b = {p, a, box, 0};
  const char *refusal = NULL;
  FOR_EACH (edge, edges) b.tiled |= levels_of(edge->indices);
  FOR_EACH (edge, edges)
    if (!refusal) refusal = add_axis(&b, edge, edge->box);
  for (int level = 0; level < MAX_LEVELS && !refusal; level++) {
    const Expr *index = a.indices[level];
    if (!index || (index->uses & b.tiled) || is_integer(a.strides[level], 0)) continue;
    refusal = add_dimension(&b, (ViewDimension){index_extent(ir, index), a.strides[level], 1, 1},
                            minus(ir, index, index_low(index)));
  }
  for (int d = 0; d < a.tensor->rank && !refusal; d++)
    if (b.a.kept[d]) refusal = add_kept(&b, d, 1, 1);
  return refusal ? refusal : view_refusal(&box->view);
}

// Adds the axes that the first `points` points of a tile span, the innermost first.
static void add_edges(Ir *ir, TileAxes *edges, TileAxes tiling, int points) {
  for (int i = tiling.count - 1; i >= 0; i--) {
    TileAxis edge = tiling.items[i];
    edge.box = (int)smaller(edge.box, points);
    points /= edge.box;
    PUSH(ir->arena, *edges, edge);
  }
}

const char *operand_box(const Product *p, const Expr *operand, TileAxes side, TileAxes depth,
                        bool along_side, TmaBox *box) {
  Ir *ir = p->ir;
  const Expr *read = read_in_format(p, operand);
  if (!read || operand->nesting) return "is computed";
  TileAxes edges = {0};
  if (along_side) add_edges(ir, &edges, side, BOX_WIDTH);
  if (along_side) edges.items[0].box = BOX_WIDTH;
  for (int i = depth.count - 1; i >= 0; i--)
    if (depth.items[i].box > 1) PUSH(ir->arena, edges, depth.items[i]);
  if (edges.count > 1 && !along_side) return "does not lie as its tiles do";
  if (!along_side) add_edges(ir, &edges, side, INT16_MAX + 1);
  Addressing strides = addressing_of(ir, read->as.tensor, read->args);
  const char *refusal = build_box(p, strides, edges, box);
  if (!refusal) return NULL;
  // A window takes two dimensions as strides, and only one as a coordinate.
  Addressing windows = addressing_keeping(ir, read->as.tensor, read->args, levels_of(p->depth));
  if (!build_box(p, windows, edges, box)) return NULL;
  bool may_compact = refusal == TOO_MANY_AXES || has_filter_gradient(p);
  return may_compact && !build_compact_box(p, strides, edges, box) ? NULL : refusal;
}

const char *patch_box(const Product *p, const Store *store, TileAxes rows, TileAxes columns,
                      TmaBox *box) {
  Ir *ir = p->ir;
  Addressing a = addressing_of(ir, store->target, store->subscripts);
  if (a.in_kept || columns.items[columns.count - 1].box < BOX_WIDTH) return "is scattered";
  // A store through TMA is clipped only at whole pieces of 16 bytes.
  if (known_zeros(columns.items[columns.count - 1].extent) < 3)
    return "has rows that end within a piece";
  TileAxes edges = {0};
  add_edges(ir, &edges, columns, BOX_WIDTH);
  add_edges(ir, &edges, rows, PATCH_ROWS);
  return build_box(p, a, edges, box);
}

// For a choice by whether one index is below a constant, that index and that constant.
static const Expr *seam_of(const Expr *operand, int64_t *seam) {
  Linear gap;
  if (operand->op != OP_SELECT || !gap_of_comparison(operand->args[0], true, &gap) ||
      gap.count != 1 || gap.terms[0].atom->op != OP_INDEX || gap.constant == INT64_MIN ||
      gap.constant == INT64_MAX)
    return NULL;
  int64_t sign = gap.terms[0].factor;
  *seam = sign < 0 ? gap.constant + 1 : -gap.constant;
  return sign == 1 || sign == -1 ? gap.terms[0].atom : NULL;
}

// Tiles must end at the seam. That must not force narrow ones on a product that wants the widest.
static bool allows_seam(const Product *p, int64_t seam) {
  return target_has(&p->c->facts->target, HAS_WGMMA) &&
         (seam % WIDEST_TILE == 0 || shortest_side(p) <= BOX_WIDTH);
}

// An operand may be several tensors end to end, if each tile lies within one of them.
static bool is_loadable(const Product *p, const Expr *operand, TileAxes tiling, TileAxes depth,
                        bool along_side, int seams) {
  TmaBox box;
  int64_t seam;
  const Expr *index = as_read(p->ir, operand) ? NULL : seam_of(operand, &seam);
  if (!index) return !operand_box(p, operand, tiling, depth, along_side, &box);
  FOR_EACH (axis, tiling)
    if (axis->indices.count == 1 && axis->indices.items[0] == index && seam % axis->box == 0)
      return seams < MOST_SEAMS && allows_seam(p, seam) &&
             is_loadable(p, operand->args[1], tiling, depth, along_side, seams + 1) &&
             is_loadable(p, operand->args[2], tiling, depth, along_side, seams + 1);
  return false;
}

bool has_boxes(const Product *p, int side, TileAxes tiling, TileAxes depth, bool along_side) {
  FOR_EACH (operand, p->sides[side].operands)
    if (!is_loadable(p, *operand, tiling, depth, along_side, 0)) return false;
  return true;
}

bool can_copy_side(const Product *p, int side, TileAxes depth, bool *along_side) {
  TileAxes axes = side_axes(p, side);
  bool is_long = typical_length(p->ir, &axes.items[axes.count - 1]) >= SHORTEST_INNER_AXIS;
  for (int along = 0; along <= ((is_long || axes.count == 1) && can_transpose_operands(p));
       along++) {
    TileAxes tiling = with_boxes(p->ir, axes, BOX_WIDTH, along ? BOX_WIDTH : 1);
    *along_side = along;
    if (has_boxes(p, side, tiling, depth, along)) return true;
  }
  return false;
}

bool can_copy_operands(Compilation *c, const Stage *stage) {
  Product p;
  const char *note = NULL;
  bool along;
  return find_product(c, stage, &p, &note) && suits_tensor_cores(&p) &&
         can_copy_side(&p, LEFT, depth_tiling(&p), &along) &&
         can_copy_side(&p, RIGHT, depth_tiling(&p), &along);
}

const Expr *box_corner(Spot *spot, const TmaBox *box) {
  return ir_node(spot->e->ir, OP_CALL, TYPE_BOOL, (Payload){.function = "tk::corner"},
                 box->view.rank, rewrite_each(spot->at, box->corner, box->view.rank));
}
