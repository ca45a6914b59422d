#include "compiler/schedule/attention/matrix.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/prove.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

enum { BOX_WIDTH = 64, SWIZZLE_BYTES = 128, STEP_WIDTH = 16 };

// The one dimension that `index` steps through, an element at a time; else -1.
static int dimension_along(Ir *ir, const Expr *read, const Expr *index) {
  int found = -1;
  for (int d = 0; d < read->count; d++) {
    if (!depends(read->args[d], index)) continue;
    if (found >= 0 || depends(minus(ir, read->args[d], index), index)) return -1;
    found = d;
  }
  return found;
}

static bool is_inside(Ir *ir, const Expr *read, int d) {
  return prove_ordered(ir, ir_integer(ir, 0), 0, read->args[d]) &&
         prove_ordered(ir, read->args[d], 1, read->as.tensor->shape[d]);
}

const Expr *const *row_start(Ir *ir, Matrix matrix) {
  return substitute(ir, matrix.read, matrix.along, ir_integer(ir, 0))->args;
}

bool lies_in_rows(Ir *ir, Matrix matrix) {
  const Expr *read = matrix.read;
  int d = read->op == OP_READ && !read->nesting ? dimension_along(ir, read, matrix.along) : -1;
  if (d < 0) return false;
  const Tensor *tensor = read->as.tensor;
  return is_integer(tensor_stride(ir, tensor, d), 1) && is_inside(ir, read, d) &&
         tensor->buffer->alignment >= 16 &&
         known_zeros(tensor_offset(ir, tensor, row_start(ir, matrix))) >= 3;
}

static void add_dimension(MatrixBoxes *boxes, const Expr *at, ViewDimension dimension) {
  boxes->corner[boxes->view.rank] = at;
  boxes->view.dimensions[boxes->view.rank++] = dimension;
}

const char *find_boxes(Ir *ir, Matrix matrix, const Expr *down, int rows, MatrixBoxes *boxes) {
  const Expr *read = matrix.read, *zero = ir_integer(ir, 0), *const *start = row_start(ir, matrix);
  const Tensor *tensor = read->as.tensor;
  int inner = dimension_along(ir, read, matrix.along), outer = dimension_along(ir, read, down);
  if (outer < 0 || outer == inner || is_integer(tensor_stride(ir, tensor, outer), 0))
    return "is not read in consecutive rows";
  *boxes = (MatrixBoxes){.view = {tensor, zero, .swizzle_bytes = SWIZZLE_BYTES}};
  ViewDimension row = {index_end(matrix.along), ir_integer(ir, 1), BOX_WIDTH, 1};
  if (is_known_at_launch(ir->arena, start[inner])) {
    boxes->view.offset = start[inner];
    add_dimension(boxes, zero, row);
  } else {
    // The rest of a box is then not zeros, so no product may reach into it.
    if (matrix_width(matrix) % STEP_WIDTH) return "is read in slices that are no multiple of 16";
    row.extent = tensor->shape[inner];
    add_dimension(boxes, start[inner], row);
  }
  add_dimension(boxes, start[outer],
                (ViewDimension){tensor->shape[outer], tensor_stride(ir, tensor, outer), rows, 1});
  for (int d = read->count - 1; d >= 0; d--) {
    const Expr *stride = tensor_stride(ir, tensor, d);
    if (d == inner || d == outer || is_integer(stride, 0)) continue;
    if (is_constant(start[d]) && is_inside(ir, read, d))
      boxes->view.offset = plus(ir, boxes->view.offset, times(ir, start[d], stride));
    else if (boxes->view.rank < MAX_MAP_RANK)
      add_dimension(boxes, start[d], (ViewDimension){tensor->shape[d], stride, 1, 1});
    else
      return "has more than five dimensions";
  }
  return view_refusal(&boxes->view);
}
