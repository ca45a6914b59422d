#include "compiler/schedule/product/pack.h"

#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/box.h"
#include "compiler/schedule/product/format.h"
#include "compiler/schedule/product/mma.h"
#include "compiler/schedule/product/operand.h"
#include "compiler/schedule/product/reshape.h"
#include "compiler/schedule/product/windows.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>

// Packing pays for an operand that is used this often, or that is this much the smaller one.
enum { USES_WORTH_PACKING = 192, SMALLER_BY = 8, MOST_GROWTH = 4 };
enum { PIECES_IN_A_LINE = 8, LONG_ROW = 512 };

// Gives the tensor strides with its dimensions in `order`. The last `joined` make a row, whose
// pitch is aligned.
static void lay_out(Compilation *c, Tensor *tensor, const int *order, int joined) {
  Ir *ir = c->ir;
  const Expr **strides = NEW_ARRAY(c->arena, const Expr *, tensor->rank);
  const Expr **room = COPY_ARRAY(c->arena, tensor->shape, tensor->rank);
  const Expr *stride = ir_integer(ir, 1);
  for (int i = tensor->rank - 1; i >= 0; i--) {
    int d = order[i];
    strides[d] = stride;
    stride = times(ir, stride, tensor->shape[d]);
    if (i > tensor->rank - joined) room[d] = ir_integer(ir, 1);
    if (i != tensor->rank - joined) continue;
    int unit = aligned_pitch(tensor->type) * (stride->range.low >= LONG_ROW ? PIECES_IN_A_LINE : 1);
    room[d] = stride = scaled(ir, divided_up(ir, stride, unit), unit);
  }
  Tensor *padded = arena_copy(c->arena, tensor, sizeof *tensor);
  padded->shape = room;
  tensor->buffer->first = padded;
  tensor->buffer->strides = strides;
}

static Tensor *packed_tensor(const Product *p, const Expr *operand, ExprList indices,
                             const Expr *value) {
  const char *name = arena_printf(p->ir->arena, "%s_packed", operand_name(p->ir, operand));
  Tensor *tensor = scratch_for(p->c, name, indices, value);
  tensor->type = operand_format(p, operand);
  return tensor;
}

static bool lie_alike(const Tensor *a, const Tensor *b) {
  if (a->type != b->type || !a->buffer->strides || !are_same_lists(a->indices, b->indices))
    return false;
  for (int d = 0; d < a->rank; d++)
    if (a->buffer->strides[d] != b->buffer->strides[d]) return false;
  return true;
}

// Windows overlap, so their tensor is copied as it is, but with the dimensions of `inner` last.
static const Expr *pack_tensor(const Product *p, const Expr *operand, Levels inner) {
  Ir *ir = p->ir;
  const Expr *read = read_in_format(p, operand);
  if (!read) return NULL;
  const Tensor *source = read->as.tensor;
  int order[MAX_RANK], count = 0, joined = 0;
  for (int last = 0; last < 2; last++)
    for (int d = 0; d < source->rank; d++)
      if (!!(read->args[d]->uses & inner) == last) order[count++] = d, joined += last;
  if (!joined) return NULL;
  ExprList indices = spanning_indices(ir, source);
  Tensor *copy = packed_tensor(p, operand, indices, ir_read(ir, source, indices.items));
  lay_out(p->c, copy, order, joined);
  const Tensor *earlier = stored_tensor(p->c->stored, copy->value, copy->rank);
  return ir_read(ir, earlier && lie_alike(earlier, copy) ? earlier : copy, read->args);
}

// Adds one index for `row`, which fills its padding too, so that it is written in vectors. Nothing
// reads what lands there. Gives the position in it of the row's own indices.
static const Expr *join_in_whole_vectors(Reindexing *to, ExprList row, int vector) {
  Ir *ir = to->rewrite->ir;
  const Expr *vectors = divided_up(ir, point_count(ir, row.items, row.count), vector);
  const Expr *joined = ir_index(ir, to->indices.count, ir_integer(ir, 0),
                                scaled(ir, vectors, vector), innermost(row)->name);
  PUSH(ir->arena, to->indices, joined);
  unflatten(to->rewrite, joined, row.items, row.count);
  return flat_position(ir, row);
}

// One element for each point of the indices, with those of the depth or of the side last.
static const Expr *pack_values(const Product *p, int side, const Expr *operand, TileAxes depth,
                               bool along_side) {
  Ir *ir = p->ir;
  ExprList indices = {0}, across = p->sides[side].indices;
  FOR_EACH (index, p->batch)
    if (operand->uses & (*index)->uses) PUSH(ir->arena, indices, *index);
  for (int i = 0; !along_side && i < across.count; i++) PUSH(ir->arena, indices, across.items[i]);
  FOR_EACH (axis, depth)
    FOR_EACH (index, axis->indices) PUSH(ir->arena, indices, *index);
  for (int i = 0; along_side && i < across.count; i++) PUSH(ir->arena, indices, across.items[i]);
  if (indices.count > MAX_RANK) return NULL;
  int joined = along_side ? across.count : depth.items[depth.count - 1].indices.count;
  Reindexing to = reindexing_start(ir);
  const Expr *subscripts[MAX_RANK];
  int order[MAX_RANK] = {0};
  ExprList row = list_tail(indices, joined);
  bool in_vectors =
      !operand->nesting && (joined == 1 || is_constant(point_count(ir, row.items, joined)));
  int apart = in_vectors ? indices.count - joined : indices.count;
  for (int i = 0; i < apart; i++) {
    reindexing_join(&to, &indices.items[i], 1);
    subscripts[i] = minus(ir, indices.items[i], index_low(indices.items[i]));
  }
  if (in_vectors) subscripts[apart] = join_in_whole_vectors(&to, row, aligned_pitch(p->format));
  for (int i = 0; i < to.indices.count; i++) order[i] = i;
  Tensor *packed = packed_tensor(p, operand, to.indices, rewrite(to.rewrite, operand));
  lay_out(p->c, packed, order, in_vectors ? 1 : joined);
  return ir_read(ir, packed, subscripts);
}

static double operand_points(const Product *p, int side, const Expr *operand) {
  double points = typical_points(p->ir, p->sides[side].indices) * typical_points(p->ir, p->depth);
  FOR_EACH (index, p->batch)
    if (operand->uses & (*index)->uses) points *= typical_extent(p->ir, *index);
  return points;
}

static double source_points(const Product *p, const Expr *operand) {
  const Expr *read = main_read(p->ir, operand);
  return read ? typical_points(p->ir, spanning_indices(p->ir, read->as.tensor)) : 0;
}

// A read of the packed operand, or null if it would be too large.
static const Expr *pack(const Product *p, int side, const Expr *operand, TileAxes depth) {
  Ir *ir = p->ir;
  double points = operand_points(p, side, operand), source = source_points(p, operand);
  Levels inner = levels_of(depth.items[depth.count - 1].indices);
  const Expr *read = points > source && !operand->nesting ? pack_tensor(p, operand, inner) : NULL;
  Product with = *p;
  with.sides[side].operands = (ExprList){&read, 1, 1};
  bool along;
  if (read && can_copy_side(&with, side, depth, &along)) return read;
  // An operand that is broadcast costs little to write out, if the other is as large.
  bool is_small = points <= fmax(source, source_points(p, p->sides[!side].operands.items[0]));
  if (source && !is_small && points > MOST_GROWTH * (source + typical_points(ir, p->stage->rows)))
    return NULL;
  along = is_transposed(p, side) && is_small && p->terms.count == 1;
  return pack_values(p, side, operand, depth, along);
}

static bool is_worth_packing(const Product *p, int side) {
  const Expr *own = p->sides[side].operands.items[0], *other = p->sides[!side].operands.items[0];
  double points = operand_points(p, side, own);
  if (as_read(p->ir, own)) points = fmin(points, source_points(p, own)); // windows overlap
  double uses = typical_points(p->ir, p->stage->rows) * typical_points(p->ir, p->depth) / points;
  return own->nesting || !can_transpose_operands(p) || uses >= USES_WORTH_PACKING ||
         SMALLER_BY * points <= operand_points(p, !side, other) ||
         points <= typical_points(p->ir, p->stage->rows) * MOST_GROWTH;
}

// cp.async takes each piece's own address, so it brings gathered rows and windows that TMA cannot.
static bool is_copied_as_it_is(const Product *p, int side, TileAxes depth) {
  bool along;
  return can_copy_side(p, side, depth, &along) ||
         (!target_has(&p->c->facts->target, HAS_WGMMA) && suits_async_copy(p, side));
}

static const char *reason_to_pack(const Product *p, int side, const Expr *operand, TileAxes depth) {
  TileAxes tiles = with_boxes(p->ir, side_axes(p, side), BOX_WIDTH, 1);
  TmaBox box;
  if (!target_has(&p->c->facts->target, HAS_WGMMA) && read_in_format(p, operand))
    return "does not lie in aligned pieces of 16 bytes";
  const char *refusal = operand_box(p, operand, tiles, depth, is_transposed(p, side), &box);
  return refusal ? refusal : "does not lie as its tiles do";
}

bool will_be_copied(const Product *p) {
  TileAxes depth = depth_tiling(p);
  for (int side = 0; side < SIDES; side++)
    if (!is_copied_as_it_is(p, side, depth) && !is_worth_packing(p, side)) return false;
  return true;
}

static const Expr *longest_index(Ir *ir, ExprList indices) {
  const Expr *longest = indices.items[0];
  FOR_EACH (index, indices)
    if (typical_extent(ir, *index) > typical_extent(ir, longest)) longest = *index;
  return longest;
}

// The gradient of a filter sums over windows, which TMA can shift only where channels come last.
static bool pack_channels_last(const Product *p, Stage *result, TensorList *made) {
  Arena *arena = p->ir->arena;
  if (p->terms.count > 1 || !p->sides[LEFT].indices.count || !can_transpose_operands(p))
    return false;
  ExprList olds = {0}, news = {0};
  for (int side = 0; side < SIDES; side++) {
    const Expr *operand = p->sides[side].operands.items[0];
    if (is_transposed(p, side)) continue;
    const Expr *read = pack_tensor(p, operand, longest_index(p->ir, p->sides[side].indices)->uses);
    if (!read || operand->nesting) return false;
    PUSH(arena, olds, operand);
    PUSH(arena, news, read);
  }
  Stage packed = replace_in_product(p, olds, news);
  if (!olds.count || !can_copy_operands(p->c, &packed)) return false;
  FOR_EACH (read, news) {
    Buffer *buffer = (*read)->as.tensor->buffer;
    if (buffer->purpose) continue;
    buffer->purpose = "packed for the tensor cores, since its channels must come last";
    PUSH(arena, *made, (*read)->as.tensor);
  }
  *result = packed;
  return true;
}

bool pack_operands(const Product *p, Stage *result, TensorList *made) {
  Arena *arena = p->ir->arena;
  TileAxes depth = depth_tiling(p);
  for (int side = 0; side < SIDES; side++)
    if (!is_copied_as_it_is(p, side, depth) &&
        (has_filter_gradient(p) ? pack_channels_last(p, result, made)
                                : pack_windows(p, side, result, made)))
      return true;
  bool all = will_be_copied(p);
  ExprList olds = {0}, news = {0};
  for (int side = 0; side < SIDES; side++) {
    if (is_copied_as_it_is(p, side, depth)) continue;
    FOR_EACH (operand, p->sides[side].operands) {
      const Expr *read = all || (*operand)->nesting ? pack(p, side, *operand, depth) : NULL;
      if (!read) continue;
      PUSH(arena, olds, *operand);
      PUSH(arena, news, read);
      if (read->as.tensor->buffer->purpose) continue; // an earlier product has packed it
      // A reduction would be stored for any reader, so that needs no explaining.
      if (!(*operand)->nesting)
        read->as.tensor->buffer->purpose =
            arena_printf(arena, "packed for the tensor cores, since '%s' %s",
                         operand_name(p->ir, *operand), reason_to_pack(p, side, *operand, depth));
      PUSH(arena, *made, read->as.tensor);
    }
  }
  if (olds.count) *result = replace_in_product(p, olds, news);
  return olds.count > 0;
}
