#include "compiler/schedule/window/patch.h"

#include "compiler/codegen/emit.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/window/pieces.h"
#include "compiler/schedule/window/terms.h"

PatchShape patch_shape(const PipelineStep *step, const int *points) {
  PatchShape shape = {0};
  bool is_fastest = true; // its patches start at whole vectors
  for (int row = step->stage.rows.count - 1; row >= 0; row--) {
    Halo halo = step->halos[row];
    int64_t extent = index_end(step->stage.rows.items[row])->range.high;
    bool is_short = row == step->stage.rows.count - 1 && extent <= SHORT_AXIS;
    int count = halo.follows != NO_AXIS ? points[halo.follows] : is_short ? (int)extent : 1;
    int phase = is_fastest ? 0 : (int)(halo.low - divide_up(halo.low, count) * count);
    shape.axes[row] = (PatchAxis){count, phase};
    is_fastest &= is_short;
  }
  return shape;
}

const Expr *patch_count(Ir *ir, const PipelineStep *step, PatchShape shape, int row) {
  const Expr *extent = index_extent(ir, step->stage.rows.items[row]);
  return divided_up(ir, shifted(ir, extent, -shape.axes[row].phase), shape.axes[row].points);
}

// The value of each row at one point, counted from the patch's first point and from 0.
static void point_offsets(const Patch *patch, int point, int *offsets) {
  for (int i = patch->step->stage.rows.count - 1; i >= 0; i--) {
    int row = patch->step->order[i];
    offsets[row] = point % patch->shape.axes[row].points;
    point /= patch->shape.axes[row].points;
  }
}

static const Expr *coordinate(Ir *ir, const Patch *patch, int row, int offset) {
  PatchAxis axis = patch->shape.axes[row];
  return shifted(ir, scaled(ir, patch->numbers[row], axis.points), axis.phase + offset);
}

void point_coordinates(Ir *ir, const Patch *patch, int point, const Expr **coordinates) {
  int offsets[MOST_AXES];
  point_offsets(patch, point, offsets);
  for (int row = 0; row < patch->step->stage.rows.count; row++)
    coordinates[row] = coordinate(ir, patch, row, offsets[row]);
}

typedef struct {
  Ir *ir;
  Patch *patch;
  ExprMap instances;   // of each of the step's nodes, an array by point
  ExprList made;       // in order, and perhaps more than once
  const Expr **inside; // by point: whether it is one of the step's; null until that is asked
  int paired_row,
      partner; // along that row, each point in the low half of a word is this far from the other
} PatchMaker;

static const Expr *const *instances_of(const PatchMaker *m, const Expr *node) {
  return map_get(&m->instances, node);
}

// The first point that agrees with `point` in the rows at `levels`.
static int first_alike(const Patch *patch, int point, Levels levels) {
  int first = 0;
  for (int i = patch->step->stage.rows.count - 1, unit = 1; i >= 0; i--) {
    int row = patch->step->order[i], count = patch->shape.axes[row].points;
    if (levels & level_bit(row)) first += point / unit % count * unit;
    unit *= count;
  }
  return first;
}

static const Expr *instance_at(const PatchMaker *m, const Expr *node,
                               const Expr *const *const *operands, int point) {
  if (node->op == OP_INDEX) {
    int offsets[MOST_AXES];
    point_offsets(m->patch, point, offsets);
    return coordinate(m->ir, m->patch, node->as.number, offsets[node->as.number]);
  }
  const Expr *args[MAX_RANK];
  for (int i = 0; i < node->count; i++) args[i] = operands[i][point];
  return simple_like(m->ir, node, args);
}

// Neighbours along a row that no window slides on are paired as they lie. Otherwise the two halves
// of the patch's longest row are, so that each half still shares all that it would alone.
static void choose_partners(PatchMaker *m) {
  const Patch *patch = m->patch;
  const PipelineStep *step = patch->step;
  m->paired_row = NO_AXIS;
  for (int i = step->stage.rows.count - 1, unit = 1, longest = 0;
       i >= 0 && step->paired.nodes.count; i--) {
    int row = step->order[i], count = patch->shape.axes[row].points;
    bool slides = false;
    FOR_EACH (read, step->reads)
      for (int d = 0; d < (*read)->count; d++)
        slides |= (*read)->args[d]->needs & level_bit(row) && (*read)->args[d]->op != OP_INDEX;
    if (count % 2 == 0 && (!slides || count > longest)) {
      m->paired_row = row, m->partner = slides ? unit * count / 2 : unit, longest = count;
      if (!slides) return;
    }
    unit *= count;
  }
}

// Lists a new word after those that it is made of, which are no node's instances.
static void list_packing(PatchMaker *m, const Expr *word) {
  if (word->type != TYPE_U32 || map_get(&m->instances, word)) return;
  map_put(&m->instances, word, word);
  for (int i = 0; i < word->count; i++) list_packing(m, word->args[i]);
  PUSH(m->ir->arena, m->made, word);
}

static void make_pairs(PatchMaker *m, const Expr *node, const Expr *const *const *operands,
                       const Expr **all) {
  Type half = m->patch->step->paired.half;
  for (int low = 0; low < m->patch->points; low++) {
    if (low / m->partner % 2) continue;
    int high = low + m->partner;
    const Expr *pair =
        paired_extreme(m->ir, half, node, (const Expr *[]){operands[0][low], operands[1][low]},
                       (const Expr *[]){operands[0][high], operands[1][high]});
    list_packing(m, pair);
    PUSH(m->ir->arena, m->made, all[low] = half_of_pair(m->ir, half, pair, false));
    PUSH(m->ir->arena, m->made, all[high] = half_of_pair(m->ir, half, pair, true));
  }
}

static void make_instances(PatchMaker *m, const Expr *node) {
  const Patch *patch = m->patch;
  Levels rows = node->needs & stage_row_levels(&patch->step->stage);
  const Expr **all = NEW_ARRAY(m->ir->arena, const Expr *, patch->points);
  const Expr *const *operands[MAX_RANK] = {0};
  for (int i = 0; node->op != OP_INDEX && i < node->count; i++)
    operands[i] = instances_of(m, node->args[i]);
  bool is_paired = m->paired_row != NO_AXIS && rows & level_bit(m->paired_row) &&
                   map_get(&patch->step->paired.nodes, node);
  if (is_paired) make_pairs(m, node, operands, all);
  for (int point = 0; !is_paired && point < patch->points; point++) {
    int first = first_alike(patch, point, rows);
    all[point] = first < point ? all[first] : rows ? instance_at(m, node, operands, point) : node;
    if (first == point) PUSH(m->ir->arena, m->made, all[point]);
  }
  map_put(&m->instances, node, all);
}

static const Expr *is_in_domain(PatchMaker *m, int point) {
  Ir *ir = m->ir;
  const Patch *patch = m->patch;
  if (m->inside[point]) return m->inside[point];
  const Expr *coordinates[MOST_AXES], *inside = ir_bool(ir, true);
  point_coordinates(ir, patch, point, coordinates);
  FOR_EACH (row, patch->step->stage.rows) {
    const Expr *at = coordinates[(*row)->as.number];

    inside = both(ir, inside, simple(ir, OP_LESS_EQUAL, ir_integer(ir, 0), at));
    inside = both(ir, inside, below(ir, at, index_end(*row)));
  }
  return m->inside[point] = inside;
}

static const Expr *made(PatchMaker *m, const Expr *expr) {
  PUSH(m->ir->arena, m->made, expr);
  return expr;
}

// A total has an element for each point along the kept rows.
static void take_totals(PatchMaker *m, const Pipeline *pipeline, const Store *store,
                        Results *results) {
  Ir *ir = m->ir;
  const Patch *patch = m->patch;
  Type type = store->value->type;
  bool continues = store > patch->step->stage.stores.items && store[-1].target == store->target;
  results->totals = pipeline->totals[store - patch->step->stage.stores.items];
  results->first_total = continues ? results[-1].first_total + results[-1].value_count : 0;
  const Expr **sums = NEW_ARRAY(ir->arena, const Expr *, patch->points);
  int *slots = NEW_ARRAY(ir->arena, int, patch->points);
  results->value_count = 0;
  for (int point = 0; point < patch->points; point++) {
    int first = first_alike(patch, point, pipeline->kept);
    int slot = slots[point] = first < point ? slots[first] : results->value_count++;
    const Expr *element = ir_integer(ir, results->first_total + slot);
    if (first == point)
      sums[slot] = local_element(ir, results->totals, type, (ExprList){&element, 1, 1});
    const Expr *more = made(m, take_term(ir, store->combine, sums[slot], results->values[point]));
    sums[slot] = made(m, simple(ir, OP_SELECT, is_in_domain(m, point), more, sums[slot]));
  }
  results->values = sums;
}

static void take_results(PatchMaker *m, const Pipeline *pipeline, const Store *store,
                         Results *results) {
  Ir *ir = m->ir;
  const Patch *patch = m->patch;
  results->values = COPY_ARRAY(ir->arena, instances_of(m, stored_value(store)), patch->points);
  results->value_count = patch->points;
  if (store->mode == STORE_TOTAL) take_totals(m, pipeline, store, results);
  for (int point = 0; patch->step->is_read_outside && point < patch->points; point++)
    results->values[point] =
        made(m, simple(ir, OP_SELECT, is_in_domain(m, point), results->values[point],
                       ir_constant(ir, store->value->type, (Value){0})));
}

static const Expr *take_faults(PatchMaker *m) {
  Ir *ir = m->ir;
  const Expr *none = ir_constant(ir, TYPE_U32, (Value){0}), *worst = none;
  const Expr *const *faults = instances_of(m, m->patch->step->fault);
  for (int point = 0; point < m->patch->points; point++)
    if (faults[point] != none)
      worst = made(m, simple(ir, OP_MAX, worst,
                             simple(ir, OP_SELECT, is_in_domain(m, point), faults[point], none)));
  return worst;
}

// Folded choices leave some nodes unread, and the simplifier makes others that no instance is.
static void list_live_nodes(PatchMaker *m, ExprList roots) {
  Arena *arena = m->ir->arena;
  Patch *patch = m->patch;
  ExprList live = walk_all(arena, roots.items, roots.count, NULL, NULL);
  NodeUses *counts = NEW_ARRAY(arena, NodeUses, live.count);
  for (int i = 0; i < live.count; i++) {
    const Expr *node = live.items[i];
    map_put(&patch->uses, node, &counts[i]);
    // A reduction's index is live only if its terms use it.
    for (int j = is_reduction(node); node->op != OP_INDEX && j < node->count; j++)
      uses_of_node(patch, node->args[j])->count++;
  }
  FOR_EACH (root, roots) uses_of_node(patch, *root)->count++;
  FOR_EACH (node, m->made) {
    NodeUses *uses = uses_of_node(patch, *node);
    if (!uses || uses->is_listed) continue;
    uses->is_listed = true;
    PUSH(arena, patch->nodes, *node);
  }
}

// What only the first side of a rare choice needs is left for that choice's branch.
static ExprList without_rare_sides(Arena *arena, const Patch *patch) {
  ExprMap rare_uses = {.arena = arena};
  const Expr **kept = NEW_ARRAY(arena, const Expr *, patch->nodes.count);
  int first = patch->nodes.count;
  for (int i = patch->nodes.count - 1; i >= 0; i--) {
    const Expr *node = patch->nodes.items[i];
    const int *count = map_get(&rare_uses, node);
    bool is_rare = count && *count == uses_of_node(patch, node)->count && node->op != OP_READ &&
                   node->op != OP_INDEX && !is_reduction(node);
    if (!is_rare) kept[--first] = node;
    for (int j = 0; j < node->count; j++) {
      if (!is_rare && !(node->op == OP_SELECT && node->as.is_rare && j == 1)) continue;
      if (!map_get(&rare_uses, node->args[j])) map_put(&rare_uses, node->args[j], NEW(arena, int));
      ++*(int *)map_get(&rare_uses, node->args[j]);
    }
  }
  return list_tail((ExprList){kept, patch->nodes.count, 0}, patch->nodes.count - first);
}

Patch make_patch(const Pipeline *pipeline, const PipelineStep *step, const int *points,
                 const Expr *const *numbers) {
  Ir *ir = pipeline->c->ir;
  Arena *arena = ir->arena;
  const Stage *stage = &step->stage;
  Patch patch = {step,
                 patch_shape(step, points),
                 .points = 1,
                 .uses.arena = arena,
                 .elements.arena = arena,
                 .results = NEW_ARRAY(arena, Results, stage->stores.count)};
  for (int row = 0; row < stage->rows.count; row++) {
    patch.numbers[row] = numbers[row];
    patch.points *= patch.shape.axes[row].points;
  }
  PatchMaker m = {ir, &patch, .instances.arena = arena,
                  .inside = NEW_ARRAY(arena, const Expr *, patch.points)};
  choose_partners(&m);
  int next = 0; // the stores take their results in order, as soon as they can
  FOR_EACH (node, step->nodes) {
    make_instances(&m, *node);
    for (; next < stage->stores.count && instances_of(&m, stored_value(&stage->stores.items[next]));
         next++)
      take_results(&m, pipeline, &stage->stores.items[next], &patch.results[next]);
  }
  ExprList roots = {0};
  PUSH(arena, roots, patch.fault = take_faults(&m));
  for (int i = 0; i < stage->stores.count; i++) {
    Results *results = &patch.results[i];
    for (int j = 0; j < results->value_count; j++) PUSH(arena, roots, results->values[j]);
  }
  list_live_nodes(&m, roots);
  patch.nodes = without_rare_sides(arena, &patch);
  find_pieces(pipeline, &patch, points);
  return patch;
}
