#include "compiler/schedule/loop/dealing.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/loop/steps.h"
#include "compiler/stage/domain.h"

#include <math.h>

enum {
  MOST_COPIED_ELEMENTS = 8, // of a tensor that every thread works out for itself
  SHORTEST_DEALT_REDUCTION = 8,
  NEIGHBOURS = 4,
  MOST_COPIES = 512,
  LONGEST_UNROLLED = 160,
  LONGEST_UNROLLED_SLOT = 160, // in instructions; copies of a longer one only crowd their cache
};

int dealt_dimension(const Team *team, const State *state) {
  for (int d = state ? state->tensor->rank : 0; d-- > 0;)
    if (state->groups[d] == team->is.group && is_own_dimension(state, d)) return d;
  return -1;
}

// Whether `index`, where it means what it does at `roots`, runs over a dimension that is dealt.
static bool runs_over_the_group(const Team *team, const Expr *root, const Expr *index) {
  if (!(root->needs & index->uses)) return false;
  ExprList nodes = walk_all(team->nest->c->arena, &root, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    if (is_reduction(expr) && expr->needs & index->uses &&
        runs_over_the_group(team, reduction_body(expr), index))
      return true;
    int d = expr->op == OP_READ ? dealt_dimension(team, state_of(team->nest, expr->as.tensor)) : -1;
    if (d >= 0 && expr->args[d] == index) return true;
  }
  return false;
}

static bool reduces_the_group(const Team *team, const Expr *value) {
  ExprList nodes = walk(team->nest->c->arena, value);
  FOR_EACH (node, nodes)
    if (is_reduction(*node) && (*node)->needs &&
        runs_over_the_group(team, reduction_body(*node), reduction_index(*node)))
      return true;
  return false;
}

static bool runs_keep_all_busy(const Team *team, const Step *step) {
  ExprList indices = step->in_runs.indices;
  if (!indices.count || team->is.is_grid) return false;
  int members = team->is.members;
  int64_t steps =
      fixed_steps(team, indices.items[0], members) * fixed_steps(team, indices.items[1], 1);
  return steps && 2 * steps <= 3 * fixed_steps(team, step->joined.indices.items[0], members);
}

// In instructions, with its reductions written out.
static double written_size(Ir *ir, const Expr *value) {
  ExprList nodes = walk_all(ir->arena, &value, 1, outside_reductions, NULL);
  double size = 0;
  FOR_EACH (node, nodes) {
    if (is_reduction(*node))
      size += typical_extent(ir, reduction_index(*node)) * written_size(ir, reduction_body(*node));
    else if ((*node)->type != TYPE_I64 && (*node)->op != OP_READ && (*node)->count)
      size += operation_size(*node);
  }
  return size;
}

Dealing deal_statement(const Team *team, const Step *step, int members) {
  Ir *ir = team->nest->c->ir;
  const Store *store = &step->store;
  if (members == 1 || !store->indices.count) return (Dealing){.store = store};
  const State *state = store->target ? state_of(team->nest, store->target) : NULL;
  int dimension = dealt_dimension(team, state);
  if (dimension >= 0 && store->subscripts[dimension]->op == OP_INDEX)
    return (Dealing){store, .index = store->subscripts[dimension]};
  FOR_EACH (index, store->indices)
    if (runs_over_the_group(team, store->value, *index)) return (Dealing){store, .index = *index};
  int elements = state && state->is_read && !team->is.is_grid ? own_elements(state) : 0;
  if ((elements && elements <= MOST_COPIED_ELEMENTS) || reduces_the_group(team, store->value))
    return (Dealing){.store = store};
  const Store *joined = runs_keep_all_busy(team, step) ? &step->in_runs : &step->joined;
  double points = typical_points(ir, list_tail(joined->indices, joined->indices.count - 1));
  return (Dealing){joined, joined->indices.items[0],
                   points * written_size(ir, joined->value) > LONGEST_UNROLLED_SLOT &&
                       fixed_steps(team, joined->indices.items[0], members) > 1};
}

Dealing deal_transfer(const Team *team, const State *state) {
  Ir *ir = team->nest->c->ir;
  const Tensor *tensor = state->tensor;
  const Expr **subscripts = NEW_ARRAY(ir->arena, const Expr *, tensor->rank);
  Store store = {.target = tensor, .subscripts = subscripts};
  for (int axis = 0; axis < team->nest->axes.count; axis++)
    if (state->axes >> axis & 1) subscripts[state->dimensions[axis]] = team->nest->axes.items[axis];
  for (int d = 0; d < tensor->rank; d++) {
    if (subscripts[d]) continue;
    subscripts[d] = ir_index(ir, store.indices.count, ir_integer(ir, 0), tensor->shape[d], "i");
    PUSH(ir->arena, store.indices, subscripts[d]);
  }
  store.value = ir_read(ir, tensor, subscripts);
  store.condition = tensor_holds(ir, tensor, subscripts);
  int dealt = dealt_dimension(team, state);
  const Expr *index = dealt >= 0 ? subscripts[dealt] : NULL;
  if (home_of(team, state) == IN_SHARED && team->is.members > 1 && store.indices.count) {
    store = joined_store(ir, &store);
    index = store.indices.items[0];
  }
  return (Dealing){COPY_ARRAY(ir->arena, &store, 1), .index = index};
}

bool is_dealt_reduction(const Team *team, const Expr *reduction, int members) {
  const Expr *index = reduction_index(reduction);
  return members > 1 && !is_odd(team) &&
         (typical_extent(team->nest->c->ir, index) >= SHORTEST_DEALT_REDUCTION ||
          runs_over_the_group(team, reduction_body(reduction), index));
}

// It follows from the extent alone, so that all the accesses to a register agree.
int dealt_run(const Team *team, const Expr *index) {
  const Expr *extent = index_extent(team->nest->c->ir, index);
  int run = 1;
  FOR_EACH (state, team->nest->states) {
    int d = dealt_dimension(team, state);
    if (d >= 0 && state->tensor->shape[d] == extent && is_constant(extent)) run = NEIGHBOURS;
  }
  while (run > 1 && extent->range.low % ((int64_t)run * team->is.members)) run /= 2;
  return run;
}

bool is_triangular(const Nest *nest, const Expr *index) {
  const Expr *extent = index_extent(nest->c->ir, index);
  return !is_constant(extent) && extent->range.high <= SHORT_AXIS &&
         !is_led_by_data(nest->c->arena, index->args, 2) &&
         range_within(index->range, -SHORT_AXIS, SHORT_AXIS);
}

bool has_a_triangular_count(const Nest *nest, const Step *loop) {
  return !is_constant(loop->passes) && loop->passes->range.high <= SHORT_AXIS &&
         !is_led_by_data(nest->c->arena, &loop->passes, 1);
}

int64_t fixed_steps(const Team *team, const Expr *index, int sharers) {
  const Nest *nest = team->nest;
  const Expr *extent = index_extent(nest->c->ir, index);
  bool is_fixed = is_constant(extent) || (nest->writes_out_triangles && is_triangular(nest, index));
  return is_fixed ? divide_up(extent->range.high, sharers) : 0;
}

bool is_unrolled(int64_t steps, int copies) {
  return steps && steps <= LONGEST_UNROLLED && steps * copies <= MOST_COPIES;
}

bool differs_by_side(const Team *team, const Expr *expr) {
  const ExprList *axes = &team->nest->axes;
  return team->is.parts > 1 && mentions(team->nest->c->arena, expr, axes->items[axes->count - 1]);
}

// The loops that are open, by level.
typedef struct {
  double steps[MAX_LEVELS];
  int copies[MAX_LEVELS + 1]; // that those below a level make
  Levels unrolled;
  const Expr *dealt, *rolled;
} Around;

typedef struct {
  const Team *team;
  int members;
  Visits visits;
} Visitor;

static void open_level(const Visitor *visitor, Around *around, const Expr *index, int sharers) {
  Ir *ir = visitor->team->nest->c->ir;
  int level = index->as.number;
  int64_t steps = fixed_steps(visitor->team, index, sharers);
  bool unrolls = is_unrolled(steps, around->copies[level]) && !visitor->team->is.is_grid &&
                 index != around->rolled;
  // A warp runs for as long as its longest lane.
  bool varies = around->dealt && index != around->dealt && index->needs & around->dealt->uses &&
                is_triangular(visitor->team->nest, index);
  around->steps[level] = ceil((varies ? typical_extent : expected_trips)(ir, index) / sharers);
  around->copies[level + 1] = around->copies[level] * (unrolls ? (int)steps : 1);
  around->unrolled = (around->unrolled & (index->uses - 1)) | (unrolls ? index->uses : 0);
}

// Unrolled copies share a node that does not use their index, unless a real loop stands between.
static Visit visit_of(const Around *around, const Expr *node, int depth) {
  Visit visit = {node, .dealt = around->dealt, .unrolled = around->unrolled, .runs = 1,
                 .copies = 1};
  bool may_share = true;
  for (int level = depth; level-- > 0;) {
    bool unrolls = around->unrolled & level_bit(level);
    may_share &= unrolls;
    if (may_share && !(node->needs & level_bit(level)) && !is_reduction(node)) continue;
    visit.runs *= around->steps[level];
    visit.copies *= unrolls ? (int)around->steps[level] : 1;
  }
  return visit;
}

static void visit_all(Visitor *visitor, const Around *around, ExprList roots) {
  Arena *arena = visitor->team->nest->c->arena;
  ExprList nodes = walk_all(arena, roots.items, roots.count, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if (!(*node)->count && (*node)->op != OP_READ) continue;
    if ((*node)->type == TYPE_I64 && (*node)->op != OP_READ && !is_reduction(*node) &&
        !((*node)->needs & ~around->unrolled))
      continue; // the CUDA compiler folds it into an address
    if (!is_reduction(*node)) {
      PUSH(arena, visitor->visits, visit_of(around, *node, levels_above((*node)->needs)));
      continue;
    }
    const Expr *index = reduction_index(*node);
    Around inner = *around;
    inner.rolled = NULL;
    if (inner.dealt && inner.dealt->as.number >= levels_above((*node)->needs)) inner.dealt = NULL;
    bool is_dealt = !inner.dealt && is_dealt_reduction(visitor->team, *node, visitor->members);
    if (is_dealt) inner.dealt = index;
    open_level(visitor, &inner, index, is_dealt ? visitor->members : 1);
    const Expr *parts[] = {index_low(index), index_end(index), reduction_body(*node)};
    visit_all(visitor, &inner, (ExprList){parts, 3, 3});
    Visit visit = visit_of(&inner, *node, index->as.number + 1);
    visit.dealt = is_dealt ? index : NULL;
    PUSH(arena, visitor->visits, visit);
  }
}

Visits visit_statement(const Team *team, const Step *step, int members) {
  Compilation *c = team->nest->c;
  if (team->visits[step->number].count) return team->visits[step->number];
  Visitor visitor = {team, .members = members};
  Dealing dealing = deal_statement(team, step, members);
  Around around = {.copies = {team->is.parts},
                   .dealt = dealing.index,
                   .rolled = dealing.is_rolled ? dealing.index : NULL};
  int sharers = team->is.is_grid ? members * c->facts->target.multiprocessors : members;
  FOR_EACH (index, dealing.store->indices)
    open_level(&visitor, &around, *index, *index == dealing.index ? sharers : 1);
  ExprList roots = {0};
  store_roots(c->arena, dealing.store, &roots);
  visit_all(&visitor, &around, roots);
  if (dealing.store->target) {
    Visit write =
        visit_of(&around, written_element(c->ir, dealing.store), dealing.store->indices.count);
    write.writes = true;
    PUSH(c->arena, visitor.visits, write);
  }
  c->ir->effort += visitor.visits.count;
  return team->visits[step->number] = visitor.visits;
}
