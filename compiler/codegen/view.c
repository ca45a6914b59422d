#include "compiler/codegen/view.h"

#include "compiler/codegen/emit.h"
#include "compiler/ir/formula.h"
#include "compiler/ir/linear.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "runtime/base/text.h"

enum { MAP_ALIGNMENT = 16, LARGEST_BOX = 256, LARGEST_STEP = 8 };

const Expr *tensor_stride(Ir *ir, const Tensor *tensor, int dimension) {
  if (tensor->buffer->strides) return tensor->buffer->strides[dimension];
  const Expr *stride = ir_integer(ir, 1);
  for (int d = dimension + 1; d < tensor->rank; d++) stride = times(ir, stride, tensor->shape[d]);
  return stride;
}

static bool is_aligned(const View *view, const Expr *elements) {
  int64_t bytes = type_info[view->tensor->type].bytes;
  return bytes << smaller(known_zeros(elements), 4) >= MAP_ALIGNMENT;
}

static bool is_fixed_outside(const Expr *expr, int64_t low, int64_t high) {
  return is_constant(expr) && !range_within(expr->range, low, high);
}

const char *view_refusal(const View *view) {
  if (view->tensor->buffer->alignment < MAP_ALIGNMENT || !is_aligned(view, view->offset))
    return "does not start at a multiple of 16 bytes";
  if (!is_integer(view->dimensions[0].stride, 1) || view->dimensions[0].step != 1)
    return "has no axis whose elements are adjacent";
  for (int d = 0; d < view->rank; d++) {
    ViewDimension dimension = view->dimensions[d];
    if (d && !is_aligned(view, dimension.stride))
      return "has a pitch that is not known to be a multiple of 16 bytes";
    if (is_fixed_outside(dimension.stride, 0, INT64_C(1) << 36) || dimension.step < 1)
      return "runs backwards, or has a vast stride";
    if (is_fixed_outside(dimension.extent, 1, INT32_MAX / 2)) return "is empty, or too long";
    if (dimension.box > LARGEST_BOX || dimension.step > LARGEST_STEP)
      return "is read in steps that are too long";
  }
  return NULL;
}

const Expr *add_view(Ir *ir, ViewList *views, View view) {
  view.local = local_of_type(ir, arena_printf(ir->arena, "%s_map", view.tensor->name), TYPE_BOOL);
  view.local->type = "tk::TensorMap";
  PUSH(ir->arena, *views, view);
  return local_element(ir, view.local, TYPE_BOOL, (ExprList){0});
}

const TensorMap *view_map(Ir *ir, const View *view) {
  int bytes = type_info[view->tensor->type].bytes;
  TensorMap *map = NEW(ir->arena, TensorMap);
  *map = (TensorMap){bytes, view->rank, view->swizzle_bytes, view->fetches_ahead,
                     .offset = formula_of(ir->arena, scaled(ir, view->offset, bytes))};
  for (int d = 0; d < view->rank; d++) {
    ViewDimension dimension = view->dimensions[d];
    map->dimensions[d].extent = formula_of(ir->arena, dimension.extent);
    map->dimensions[d].stride = formula_of(ir->arena, scaled(ir, dimension.stride, bytes));
    map->dimensions[d].box = dimension.box;
    map->dimensions[d].step = dimension.step;
  }
  return map;
}
