#include "compiler/ir/range.h"
#include "compiler/schedule/layout/layouts.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/turn.h"

#include <math.h>

enum { BYTES_IN_FLIGHT = 32, MOST_SLOTS = 8 };
enum { SPARE_THREADS = 256 }; // for each multiprocessor
enum { CHEAP_POINTS = 64 };   // a thread could afford so many, if each takes few instructions

// An atomic update lands anywhere, so the reads set the order.
static const Access *leading_access(const Survey *survey) {
  bool sets = survey->stage->stores.items[0].mode == STORE_SET;
  FOR_EACH (access, survey->accesses)
    if (access->heavy && !access->read == sets) return access;
  return survey->accesses.items;
}

int store_alignment_needed(const Survey *survey, ExprList run) {
  Ir *ir = survey->c->ir;
  const Store *store = &survey->stage->stores.items[0];
  if (store->mode != STORE_SET || store->may_collide || typical_points(ir, run) < 8 * WARP)
    return 0;
  Access access = {store->target, .offset = tensor_offset(ir, store->target, store->subscripts),
                   .element_bytes = type_info[store->target->type].bytes};

  bool helps = !access.offset->nesting &&
               stride_along(ir, &access, run.items[run.count - 1]) == 1 &&
               store->target->buffer->alignment == VECTOR_BYTES &&
               start_alignment(ir, &access, run) < SECTOR_BYTES;
  return helps ? SECTOR_BYTES / access.element_bytes : 0;
}

static bool loops_in_threads(const Survey *survey) {
  FOR_EACH (access, survey->accesses)
    if (access->in_loop && access->heavy) return true;
  return false;
}

// A thread takes one place in several planes, so that it works out where to gather only once.
static bool planes_layout(const Survey *survey, ExprList order, Layout *layout) {
  static const struct {
    int planes, threads;
  } variants[] = {{8, 128}, {4, 128}, {16, 128}, {8, 256}};
  Compilation *c = survey->c;
  double visits;
  const Expr *row = row_of_planes(c->ir, survey->stage, &visits);
  if (!row || row == order.items[order.count - 1] || loops_in_threads(survey)) return false;
  __typeof__(*variants) variant = variants[pick_variant(survey, COUNT_OF(variants))];
  Axis planes = plain_axis((ExprList){COPY_ARRAY(c->arena, &row, 1), 1, 1});
  Axis places = plain_axis(indices_without(c->arena, order, planes.indices));
  double spare = typical_points(c->ir, order) / threads_to_fill(c);
  int most = affordable_points(c->arena, survey->stage, power_of_two_for(spare, variant.planes));
  double count = typical_extent(c->ir, row);
  planes.serial = (int)ceil(count / ceil(count / most));
  if (planes.serial < 2) return false;
  places.threads =
      (int)larger(power_of_two_for(typical_points(c->ir, places.indices), variant.threads), WARP);
  add_axis(layout, planes);
  add_axis(layout, places);
  return true;
}

Layout map_layout(const Survey *survey) {
  Compilation *c = survey->c;
  Ir *ir = c->ir;
  Layout layout = layout_start(loops_in_threads(survey) ? "plain" : "map");
  ExprList order = in_memory_order(ir, survey->stage->rows, leading_access(survey));
  order = with_features_last(survey, order);
  // A small matrix is turned in one thread, but planes are better turned by a transpose.
  if (elements_of_a_point(ir, order).count > 1 && interleaved_layout(survey, order, &layout))
    return layout;
  if (!order.count || spreading_layout(survey, order, &layout) ||
      planes_layout(survey, order, &layout) || transposing_layout(survey, order, &layout) ||
      interleaved_layout(survey, order, &layout) || peeled_map_layout(survey, order, &layout))
    return layout;

  double points = typical_points(ir, order);
  Axis inner = plain_axis(inner_run(ir, survey->accesses, order));
  inner.vector = aligned_vector(ir, survey->accesses, inner.indices);
  inner.vector = affordable_points(c->arena, survey->stage, inner.vector);
  inner.vector = power_of_two_for(typical_points(ir, inner.indices), inner.vector);
  // With threads to spare, the time is that of one thread's instructions.
  bool is_costly = affordable_points(c->arena, survey->stage, CHEAP_POINTS) < CHEAP_POINTS;
  while (is_costly && inner.vector > 2 && fixed_points(ir, order) &&
         points / inner.vector < SPARE_THREADS * c->facts->target.multiprocessors)
    inner.vector /= 2;

  static const struct {
    double slots;
    int size; // of a block
  } variants[] = {{1, 1}, {2, 1}, {0.5, 1}, {1, 2}, {2, 2}, {0.5, 2}, {1, 4}};
  __typeof__(*variants) variant = variants[pick_variant(survey, COUNT_OF(variants))];
  double bytes =
      inner.vector * bytes_read_along(ir, survey->accesses, order.items[order.count - 1]);
  int block = survey->stage->stores.items[0].mode == STORE_SET ? 4 * WARP : 8 * WARP;
  double slots = fmin(variant.slots * BYTES_IN_FLIGHT / fmax(bytes, 4),
                      points / inner.vector / threads_to_fill(c));
  int most = points_in_registers(ir, survey->accesses, order.items[order.count - 1],
                                 MOST_SLOTS * inner.vector);
  most = affordable_points(c->arena, survey->stage, most) / inner.vector;
  inner.serial = power_of_two_for(slots, most);
  inner.threads = (int)larger(power_of_two_for(points / inner.vector, variant.size * block), WARP);
  add_axes_along(ir, &layout, order, inner);
  return layout;
}
