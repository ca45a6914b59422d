#include "compiler/schedule/window/pieces.h"

#include "compiler/ir/prove.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/access.h"

#include <string.h>

static int64_t power_dividing(const Expr *expr) {
  return INT64_C(1) << smaller(known_zeros(expr), 8);
}

static bool is_fixed_and_inside(const Expr *subscript, const Expr *extent) {
  return is_constant(subscript) && is_constant(extent) && subscript->range.low >= 0 &&
         subscript->range.low < extent->range.low;
}

// Joins the last dimensions while their subscripts are constants, as those of a pixel's colours
// are. Leaves the offset along that run as its dimension's subscript, and gives the run's length,
// or for a box a number that divides that.
static const Expr *join_dimensions(Ir *ir, const PipelineStep *holder, PatchShape box,
                                   Piece *piece) {
  const Tensor *tensor = piece->tensor;
  const Expr *const *strides = tensor->buffer->strides;
  int d = tensor->rank - 1;
  while (strides && d > 0 && !is_integer(strides[d], 1)) d--;
  const Expr *inner = ir_integer(ir, 1), *within = ir_integer(ir, 0);
  for (; !strides && d > 0 && is_fixed_and_inside(piece->subscripts[d], tensor->shape[d]) &&
         (!holder || holder->halos[d].follows == NO_AXIS);
       d--) {
    within = plus(ir, within, times(ir, piece->subscripts[d], inner));
    inner = times(ir, inner, tensor->shape[d]);
    piece->subscripts[d] = ir_integer(ir, 0);
  }
  piece->run_dimension = d;
  piece->subscripts[d] = plus(ir, times(ir, piece->subscripts[d], inner), within);
  if (holder && holder->halos[d].follows != NO_AXIS)
    return scaled(ir, inner, box.axes[d].phase ? 1 : box.axes[d].points);
  return times(ir, inner, tensor->shape[d]);
}

static int widest_piece(const Piece *piece, const Expr *start, const Expr *length, bool is_boxed) {
  const Tensor *tensor = piece->tensor;
  const Expr *const *strides = tensor->buffer->strides;
  int64_t width = smaller(is_boxed ? VECTOR_BYTES : tensor->buffer->alignment, VECTOR_BYTES) /
                  type_info[tensor->type].bytes;
  width = smaller(width, smaller(power_dividing(start), power_dividing(length)));
  for (int d = 0; strides && d < tensor->rank; d++)
    width = smaller(width, d != piece->run_dimension   ? power_dividing(strides[d])
                           : is_integer(strides[d], 1) ? width
                                                       : 1);
  return (int)width;
}

// A piece at the end of a whole tensor, such as a filter of odd length, need not keep the rest
// narrow.
static void widen_if_inside(Ir *ir, Piece *piece, const Expr *start, int64_t offset,
                            const Expr *length) {
  int width = widest_piece(piece, start, ir_integer(ir, 0), false);
  const Expr *first = shifted(ir, start, offset & -width);
  if (width > piece->width && prove_ordered(ir, ir_integer(ir, 0), 0, first) &&
      prove_ordered(ir, first, width, length))
    piece->width = width;
}

static void place_read(const Pipeline *pipeline, Patch *patch, const int *points, ExprMap *by_key,
                       const Expr *read) {
  Ir *ir = pipeline->c->ir;
  Piece own = {read->as.tensor, .width = 1};
  const Expr *key = read;
  int at = 0;
  if (read->count) {
    const PipelineStep *holder = step_holding(pipeline, own.tensor);
    memcpy(own.subscripts, read->args, (size_t)read->count * sizeof *read->args);
    const Expr *length =
        join_dimensions(ir, holder, holder ? patch_shape(holder, points) : patch->shape, &own);
    const Expr **place = &own.subscripts[own.run_dimension];
    Linear sum = linear_of(*place);
    const Expr *start = shifted(ir, *place, -sum.constant);
    own.width = widest_piece(&own, start, length, holder);
    if (!holder && !own.run_dimension) widen_if_inside(ir, &own, start, sum.constant, length);
    at = (int)(sum.constant & (own.width - 1));
    *place = shifted(ir, *place, -at);
    const Expr *args[MAX_RANK];
    for (int d = 0; d < read->count; d++)
      args[d] = d > own.run_dimension && !own.tensor->buffer->strides ? ir_bool(ir, false)
                                                                      : own.subscripts[d];
    key = ir_read(ir, own.tensor, args);
  }
  Piece *piece = (Piece *)map_get(by_key, key);
  if (!piece) {
    piece = COPY_ARRAY(ir->arena, &own, 1);
    map_put(by_key, key, piece);
    PUSH(ir->arena, patch->pieces, piece);
  }
  piece->used |= 1U << at;
  map_put(&patch->elements, read,
          arena_copy(ir->arena, &(PieceElement){piece, at}, sizeof(PieceElement)));
}

void find_pieces(const Pipeline *pipeline, Patch *patch, const int *points) {
  ExprMap by_key = {.arena = pipeline->c->arena};
  FOR_EACH (node, patch->nodes)
    if ((*node)->op == OP_READ) place_read(pipeline, patch, points, &by_key, *node);
}

int piece_start(const Piece *piece, int *width) {
  int first = __builtin_ctz(piece->used), last = 31 - __builtin_clz(piece->used);
  *width = 1;
  while (first / *width != last / *width) *width *= 2;
  return first / *width * *width;
}

const Expr *piece_is_inside(Ir *ir, const Piece *piece) {
  const Tensor *tensor = piece->tensor;
  const Expr *inside = ir_bool(ir, true);
  bool joins = !tensor->buffer->strides;
  for (int d = 0; d < (joins && tensor->rank ? piece->run_dimension + 1 : tensor->rank); d++) {
    const Expr *extent = tensor->shape[d];
    for (int inner = d + 1; joins && d == piece->run_dimension && inner < tensor->rank; inner++)
      extent = times(ir, extent, tensor->shape[inner]);
    inside = both(ir, inside, simple(ir, OP_LESS_EQUAL, ir_integer(ir, 0), piece->subscripts[d]));
    inside = both(ir, inside, below(ir, piece->subscripts[d], extent));
  }
  return inside;
}
