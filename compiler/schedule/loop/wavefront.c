#include "compiler/schedule/loop/wavefront.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/loop/steps.h"
#include "compiler/stage/domain.h"

enum { FARTHEST_NEIGHBOUR = 8 };

// The dimension that moves by one with a loop's pass and with nothing else, in a `direction`.
typedef struct {
  int dimension, direction;
} WavefrontSide;

static bool find_side(Ir *ir, const Store *writer, const Expr *pass, const Expr *other,
                      WavefrontSide *side) {
  for (int d = 0; d < writer->target->rank; d++) {
    Linear sum = linear_of(writer->subscripts[d]);
    int64_t factor = linear_factor(&sum, pass);
    const Expr *rest = minus(ir, writer->subscripts[d], scaled(ir, pass, factor));
    *side = (WavefrontSide){d, (int)factor};
    if ((factor == 1 || factor == -1) && is_known_at_launch(ir->arena, rest) &&
        !mentions(ir->arena, rest, pass) && !mentions(ir->arena, rest, other))
      return true;
  }
  return false;
}

// How many passes later the writer comes to the element, along one side. False if that is not
// fixed.
static bool find_gap(Ir *ir, const Store *writer, const Expr *element, WavefrontSide side,
                     int64_t *gap) {
  const Expr *apart = minus(ir, element->args[side.dimension], writer->subscripts[side.dimension]);
  bool is_near =
      is_constant(apart) && range_within(apart->range, -FARTHEST_NEIGHBOUR, FARTHEST_NEIGHBOUR);
  *gap = is_near ? apart->range.low * side.direction : 0;
  return is_near;
}

// Diagonal `slope * outer + inner` must put each neighbour on the side that the loops put it on.
// Gives the least slope that does so for one writer's table, or 0 if there is none.
static int64_t least_slope(Ir *ir, const Step *outer, const Step *writer) {
  const Step *inner = outer->body.items;
  const Store *store = &writer->store;
  WavefrontSide down, across;
  if (store->may_collide || !find_side(ir, store, outer->pass, inner->pass, &down) ||
      !find_side(ir, store, inner->pass, outer->pass, &across))
    return 0;
  int64_t slope = 1, rows, columns;
  FOR_EACH (step, inner->body) {
    Touches touches = touches_of(ir, step);
    FOR_EACH (touch, touches) {
      const Expr *element = touch->element;
      if (element->as.tensor->buffer != store->target->buffer) continue;
      if (!find_gap(ir, store, element, down, &rows) ||
          !find_gap(ir, store, element, across, &columns))
        return 0;
      bool is_own = element == written_element(ir, store) && !(element->needs & ~touch->visible);
      if (!rows && !columns && step == writer && !is_own) return 0;
      if (rows && (rows < 0) != (columns < 0)) slope = larger(slope, 1 - columns / rows);
    }
  }
  return slope;
}

// A reduction that needs no index has the level that the new one takes.
static bool can_take_an_index(Arena *arena, const Store *store) {
  ExprList roots = {0};
  store_roots(arena, store, &roots);
  ExprList nodes = walk_all(arena, roots.items, roots.count, NULL, NULL);
  FOR_EACH (node, nodes)
    if (is_reduction(*node) &&
        (!(*node)->needs || reduction_index(*node)->as.number + 1 == MAX_LEVELS))
      return false;
  return store->indices.count < MAX_RANK;
}

static int64_t slope_of_loops(Ir *ir, const Step *outer) {
  const Step *inner = outer->body.items;
  if (!outer->pass || outer->body.count != 1 || !inner->pass || !inner->body.count) return 0;
  const Expr *counts[] = {outer->passes, inner->passes};
  for (int i = 0; i < 2; i++)
    if (!is_known_at_launch(ir->arena, counts[i]) || mentions(ir->arena, counts[i], outer->pass) ||
        !range_within(counts[i]->range, -LARGEST_RUN_TIME_SIZE, 2 * LARGEST_RUN_TIME_SIZE))
      return 0;
  int64_t slope = 1;
  FOR_EACH (step, inner->body)
    if (step->pass || !can_take_an_index(ir->arena, &step->store)) return 0;
  FOR_EACH (step, inner->body) {
    int64_t own = step->store.target ? least_slope(ir, outer, step) : 1;
    if (!own) return 0;
    slope = larger(slope, own);
  }
  return slope;
}

static const Expr *replace_passes(Rewrite *self, const Expr *expr) {
  const Expr *const *pairs = self->context;
  return expr == pairs[0] ? pairs[1] : expr == pairs[2] ? pairs[3] : NULL;
}

// The statement gains a first index along the diagonal, which stands for the pass of `dealt`.
static void skew_statement(Ir *ir, Step *step, const Step *dealt, const Step *other,
                           const Expr *diagonal, int64_t slope) {
  Reindexing to = reindexing_start(ir);
  const Expr *along =
      ir_index(ir, 0, ir_integer(ir, 0), dealt->passes, dealt->pass->as.given->name);
  const Expr *across = minus(ir, diagonal, scaled(ir, along, slope));
  PUSH(ir->arena, to.indices, along);
  const Expr *leaves[] = {dealt->pass, along, other->pass, across};
  to.rewrite->context = leaves;
  to.rewrite->before = replace_passes;
  FOR_EACH (index, step->store.indices) reindexing_keep(&to, *index);
  Store store = store_rewrite(to.rewrite, &step->store);
  store.indices = to.indices;
  const Expr *is_inside =
      both(ir, below(ir, ir_integer(ir, -1), across), below(ir, across, other->passes));
  store.condition = both(ir, is_inside, store.condition);
  if (store.target) {
    Tensor *target = COPY_ARRAY(ir->arena, store.target, 1);
    target->is_slice = false;
    store.target = target;
  }
  *step = (Step){.store = store, .reads_other_passes = true};
}

static Step loop_over_diagonals(Ir *ir, const Step *outer, int64_t slope) {
  const Step *inner = outer->body.items;
  const Expr *count = plus(ir, scaled(ir, shifted(ir, outer->passes, -1), slope), inner->passes);
  const Expr *diagonal = ir_given(ir, (Given){"diagonal",
                                              {0, larger(count->range.high, 1) - 1},
                                              .below = count,
                                              .depth = outer->pass->as.given->depth});
  bool deals_inner =
      slope == 1 && typical_value(ir, inner->passes) < typical_value(ir, outer->passes);
  FOR_EACH (step, inner->body)
    skew_statement(ir, step, deals_inner ? inner : outer, deals_inner ? outer : inner, diagonal,
                   slope);
  return (Step){diagonal, count, .body = inner->body};
}

bool skew_loops(Ir *ir, Steps steps) {
  bool has_skewed = false;
  FOR_EACH (step, steps) {
    int64_t slope = slope_of_loops(ir, step);
    if (slope) *step = loop_over_diagonals(ir, step, slope);
    has_skewed |= slope || skew_loops(ir, step->body);
  }
  return has_skewed;
}
