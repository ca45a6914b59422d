// Maps over points that each have a few neighbouring elements: colours, complex pairs, coordinates,
// small matrices.
#include "compiler/ir/linear.h"
#include "compiler/ir/range.h"
#include "compiler/schedule/layout/layouts.h"
#include "compiler/stage/domain.h"

#include <math.h>

enum { MOST_ELEMENTS = 16, MOST_DIVIDED = 32, MOST_LANES = 64 };
enum { BYTES_IN_FLIGHT = 32 };

static bool outside_reads(const Expr *expr, const void *context) {
  (void)context;
  return expr->op != OP_READ;
}

// Whether the values of `element` are treated differently. Otherwise they just continue `point`.
static bool tells_apart(const Survey *survey, const Expr *point, const Expr *element) {
  Ir *ir = survey->c->ir;
  FOR_EACH (access, survey->accesses) {
    Linear offset = linear_of(access->offset);
    if (stride_along(ir, access, point) !=
        (double)linear_factor(&offset, element) * typical_extent(ir, element))
      return true;
  }
  FOR_EACH (store, survey->stage->stores) {
    ExprList nodes = walk_all(ir->arena, &store->value, 1, outside_reads, NULL);
    if (list_holds(&nodes, element)) return true;
  }
  return false;
}

static bool tells_elements_apart(const Survey *survey, ExprList order, int count) {
  for (int i = order.count - count; i < order.count; i++)
    if (tells_apart(survey, order.items[i - 1], order.items[i])) return true;
  return false;
}

ExprList elements_of_a_point(Ir *ir, ExprList order) {
  int count = 0;
  while (
      count + 1 < order.count &&
      is_tiny(fixed_points(ir, list_slice(order, order.count - count - 1, order.count - count))) &&
      fixed_points(ir, list_tail(order, count + 1)) <= MOST_ELEMENTS)
    count++;
  return list_tail(order, count);
}

// A longer last axis is worth taking whole if a read divides it, since those divisions then fold.
static ExprList divided_elements(const Survey *survey, ExprList order) {
  Ir *ir = survey->c->ir;
  if (order.count < 2) return (ExprList){0};
  ExprList last = list_tail(order, 1);
  int64_t length = fixed_points(ir, last);
  if (!length || length > MOST_DIVIDED) return (ExprList){0};
  FOR_EACH (access, survey->accesses) {
    Linear offset = linear_of(access->offset);
    for (int i = 0; access->heavy && i < offset.count; i++) {
      const Expr *atom = offset.terms[i].atom;
      if (atom->op == OP_FLOOR_DIVIDE && atom->args[0] == last.items[0]) return last;
    }
  }
  return (ExprList){0};
}

// How many points make whole vectors of the widest heavy access, or 0 if one does not lie in order.
static int points_for_whole_vectors(const Survey *survey, const Expr *point, int length) {
  int widest = 0;
  FOR_EACH (access, survey->accesses) {
    double stride = stride_along(survey->c->ir, access, point);
    if (!access->heavy || !stride) continue;
    if (access->in_loop || stride > fmax(MOST_ELEMENTS, length)) return 0;
    widest = (int)larger(widest, access->element_bytes);
  }
  int bytes = length * widest;
  return widest ? (int)larger(VECTOR_BYTES / (bytes & -bytes), 1) : 0;
}

bool interleaved_layout(const Survey *survey, ExprList order, Layout *layout) {
  static const struct { int slots, threads; } variants[] = {{1, 128}, {2, 128}, {1, 256}, {1, 512}};
  Compilation *c = survey->c;
  Ir *ir = c->ir;
  ExprList elements = elements_of_a_point(ir, order);
  if (!elements.count) elements = divided_elements(survey, order);
  if (survey->stage->stores.items[0].mode != STORE_SET ||
      !tells_elements_apart(survey, order, elements.count))
    return false;
  ExprList points = list_slice(order, 0, order.count - elements.count);
  const Expr *point = points.items[points.count - 1];
  int64_t length = fixed_points(ir, elements);
  int vector = points_for_whole_vectors(survey, point, (int)length);
  int most = affordable_points(c->arena, survey->stage, MOST_LANES) / (int)length;
  if (!vector || !most) return false;

  __typeof__(*variants) variant = variants[pick_variant(survey, COUNT_OF(variants))];
  Axis inner = plain_axis(inner_run(ir, survey->accesses, points));
  inner.vector = power_of_two_for(fmin(vector, typical_points(ir, inner.indices)), most);
  double vectors = typical_points(ir, points) / inner.vector;
  double bytes = (double)length * inner.vector * survey->accesses.items[0].element_bytes;
  inner.serial = power_of_two_for(
      fmin(variant.slots * ceil(BYTES_IN_FLIGHT / bytes), vectors / threads_to_fill(c)),
      most / inner.vector);
  inner.threads = (int)larger(power_of_two_for(vectors, variant.threads), WARP);
  *layout = layout_start("interleaved map");
  add_axes_along(ir, layout, points, inner);
  add_axis(layout, (Axis){elements, 1, 1, (int)length});
  return true;
}
