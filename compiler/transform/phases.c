#include "compiler/transform/phases.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/access.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/limit.h"
#include "compiler/transform/divide.h"
#include "runtime/base/text.h"

enum { MOST_PHASES = 64, MOST_TAPS = 64, WHOLE_VECTOR = 8, HEAVY_WORK = 40 };

typedef struct {
  int64_t periods[MAX_RANK]; // by row; 1 for a row that has no phases
  int count;                 // of phases in all; 0 if they would leave out no taps
  const Expr *sum;           // the outermost reduction that holds the tests
} Phases;

// Whether `node` divides a sum of indices by a small constant.
static bool is_division(const Expr *node) {
  return (node->op == OP_MODULO || node->op == OP_FLOOR_DIVIDE) && node->type == TYPE_I64 &&
         is_constant(node->args[1]) && node->args[1]->range.low > 1 &&
         node->args[1]->range.low <= MOST_PHASES;
}

static bool is_nothing(const Expr *term) {
  if (term->op == OP_SUM) return is_nothing(reduction_body(term));
  if (term->op == OP_SELECT) return is_nothing(term->args[1]) && is_nothing(term->args[2]);
  return is_constant(term) && !term->as.bits;
}

static bool is_tap(Ir *ir, const Expr *index, const Expr *body) {
  if (!is_constant(index_low(index)) || !is_constant(index_end(index)) ||
      index_extent(ir, index)->range.high > MOST_TAPS)
    return false;
  ExprList nodes = walk(ir->arena, body);
  FOR_EACH (node, nodes)
    if (is_division(*node) && ((*node)->uses & index->uses)) return true;
  return false;
}

// Narrows a sum to the evenly spaced taps that hold all its terms. Counts the sums that it narrows.
static const Expr *drop_empty_taps(Rewrite *self, const Expr *expr, const Expr *const *args) {
  Ir *ir = self->ir;
  if (expr->op != OP_SUM || !is_tap(ir, args[0], args[1])) return NULL;
  const Expr *tap = args[0], *body = args[1];
  int64_t first = 0, step = 1, count = 0;
  for (int64_t at = tap->range.low; at <= tap->range.high; at++) {
    if (is_nothing(substitute(ir, body, tap, ir_integer(ir, at)))) continue;
    if (count == 0) first = at;
    if (count == 1) step = at - first;
    if (at != first + count++ * step) return NULL;
  }
  if (count == index_extent(ir, tap)->range.high) return NULL;
  ++*(int *)self->context;
  if (!count) return ir_constant(ir, expr->type, (Value){0});
  if (count == 1) return substitute(ir, body, tap, ir_integer(ir, first));
  const Expr *kept =
      ir_index(ir, tap->as.number, ir_integer(ir, 0), ir_integer(ir, count), tap->name);
  body = substitute(ir, body, tap, shifted(ir, scaled(ir, kept, step), first));
  return ir_name(simple(ir, OP_SUM, kept, body), expr->name);
}

typedef struct {
  Reindexing to;
  int64_t remainders[MAX_RANK];
  int narrowed_sums;
} Phase;

// With `evenly`, all phases are as long as the first, and so may overhang.
static Phase *phase_at(Ir *ir, const Stage *statement, const Phases *phases, int number,
                       bool evenly) {
  Phase *phase = NEW(ir->arena, Phase);
  phase->to = reindexing_start(ir);
  phase->to.rewrite->context = &phase->narrowed_sums;
  phase->to.rewrite->after = drop_empty_taps;
  int64_t later = phases->count;
  for (int level = 0; level < statement->rows.count; level++) {
    const Expr *row = statement->rows.items[level];
    int64_t period = phases->periods[level];
    later /= period;
    int64_t remainder = phase->remainders[level] = number / later % period;
    const Expr *end = divided_up(ir, shifted(ir, index_end(row), evenly ? 0 : -remainder), period);
    const Expr *index = ir_index(ir, level, ir_integer(ir, 0), end, row->name);
    PUSH(ir->arena, phase->to.indices, index);
    phase->to.rewrite->images[level] = shifted(ir, scaled(ir, index, period), remainder);
  }
  return phase;
}

// Notes the period of each row that `sum` divides together with an index of its own.
static void find_periods(Ir *ir, const Stage *statement, const Expr *sum, Phases *phases) {
  ExprList nodes = walk(ir->arena, sum);
  FOR_EACH (node, nodes) {
    if (!is_division(*node) || !((*node)->uses & ~stage_row_levels(statement))) continue;
    Linear dividend = linear_of((*node)->args[0]);
    int64_t period = (*node)->args[1]->range.low;
    FOR_EACH (row, statement->rows) {
      int64_t *own = &phases->periods[(*row)->as.number];
      if (*own > 1 || linear_factor(&dividend, *row) % period == 0 ||
          phases->count * period > MOST_PHASES || typical_extent(ir, *row) < (double)period)
        continue;
      *own = period;
      phases->count *= (int)period;
      phases->sum = sum;
    }
  }
}

static Phases find_phases(Ir *ir, const Stage *statement) {
  const Expr *value = statement->stores.items[0].value;
  if (!value->nesting || statement->rows.count > MAX_RANK) return (Phases){0};
  FOR_EACH (store, statement->stores)
    if (store->indices.count > statement->rows.count) return (Phases){0};
  Phases phases = {.count = 1};
  for (int level = 0; level < statement->rows.count; level++) phases.periods[level] = 1;
  ExprList nodes = walk_all(ir->arena, &value, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_SUM && !phases.sum) find_periods(ir, statement, *node, &phases);
  for (int number = 0; phases.sum && number < 2; number++) {
    Phase *phase = phase_at(ir, statement, &phases, number, false);
    rewrite(phase->to.rewrite, phases.sum);
    if (phase->narrowed_sums) return phases;
  }
  return (Phases){0};
}

// A later phase could read what an earlier one has overwritten.
static bool stores_afresh(const Stage *statement) {
  FOR_EACH (store, statement->stores)
    if (store->may_collide || (store->target && store->target->previous)) return false;
  return true;
}

static StageList split_directly(Ir *ir, const Stage *statement, const Phases *phases) {
  StageList parts = {0};
  for (int number = 0; number < phases->count && stores_afresh(statement); number++) {
    const Reindexing *to = &phase_at(ir, statement, phases, number, false)->to;
    PUSH(ir->arena, parts, reindexing_apply(to, statement, to->indices.count));
  }
  return parts;
}

// Its first dimension counts the phases, and its rows are whole vectors.
static Tensor *scratch_for_phases(Compilation *c, const Stage *statement, const Phases *phases,
                                  Type type) {
  Ir *ir = c->ir;
  int rank = statement->rows.count + 1;
  const Expr **shape = NEW_ARRAY(c->arena, const Expr *, rank);
  shape[0] = ir_integer(ir, phases->count);
  for (int level = 0; level + 1 < rank; level++)
    shape[level + 1] =
        divided_up(ir, index_end(statement->rows.items[level]), phases->periods[level]);
  shape[rank - 1] = scaled(ir, divided_up(ir, shape[rank - 1], WHOLE_VECTOR), WHOLE_VECTOR);
  return scratch_tensor(c, JOIN(c->arena, stage_name(statement), "_phases"), type, rank, shape);
}

static Stage store_phase(Ir *ir, const Phase *phase, int number, const Tensor *scratch,
                         const Expr *value) {
  ExprList subscripts = {0};
  PUSH(ir->arena, subscripts, ir_integer(ir, number));
  FOR_EACH (index, phase->to.indices) PUSH(ir->arena, subscripts, *index);
  Stage stage = {.rows = phase->to.indices};
  PUSH(ir->arena, stage.stores,
       (Store){.target = scratch,
               .indices = stage.rows,
               .subscripts = subscripts.items,
               .value = rewrite(phase->to.rewrite, value),
               .condition = ir_bool(ir, true)});
  return stage;
}

// The statement with `value` read from scratch. A row of whole periods is made two, so that the
// layouts see a transposition, which pays only if each phase's rows are whole vectors.
static Stage interleaving_stage(Ir *ir, const Stage *statement, const Phases *phases,
                                const Expr *value, const Tensor *scratch) {
  const Expr *subscripts[MAX_RANK] = {ir_integer(ir, 0)};
  for (int level = 0; level < statement->rows.count; level++) {
    const Expr *row = statement->rows.items[level];
    int64_t period = phases->periods[level];
    subscripts[0] = plus(ir, scaled(ir, subscripts[0], period), modulo(ir, row, period));
    subscripts[level + 1] = divided(ir, row, period);
  }
  Rewrite *reading = rewrite_create(ir);
  rewrite_as(reading, value, ir_read(ir, scratch, subscripts));
  Stage stage = stage_rewrite(reading, statement);
  int last = stage.rows.count - 1;
  if (divided_up(ir, index_end(stage.rows.items[last]), phases->periods[last]) !=
      scratch->shape[last + 1])
    return stage;
  for (int level = last; level >= 0; level--) {
    const Expr *row = stage.rows.items[level];
    RowGroups groups = groups_made_by(ir, &stage, divided(ir, row, phases->periods[level]));
    if (groups.row) stage = divide_row(ir, &stage, groups);
  }
  return stage;
}

static bool has_heavy_work(Arena *arena, const Expr *value) {
  ExprList nodes = walk_all(arena, &value, 1, outside_reductions, NULL);
  int cost = 0;
  FOR_EACH (node, nodes)
    if (type_is_float((*node)->type) && !is_reduction(*node)) cost += op_info[(*node)->op].cost;
  return cost > HEAVY_WORK;
}

static StageList split_through_scratch(Compilation *c, const Stage *statement,
                                       const Phases *phases) {
  Ir *ir = c->ir;
  StageList parts = {0};
  const Store *first = &statement->stores.items[0];
  if (statement->rows.count == MAX_RANK) return parts;
  // Finished results may be narrower than the sums. But a product's few warps are slow at heavy
  // work, which the last launch hides under its traffic.
  bool is_whole = statement->stores.count == 1 && first->mode == STORE_SET &&
                  !has_heavy_work(c->arena, first->value);
  const Expr *value = is_whole ? first->value : phases->sum;
  Tensor *scratch =
      scratch_for_phases(c, statement, phases, is_whole ? first->target->type : value->type);
  if (!fits_scratch(c, scratch)) return parts;
  for (int number = 0; number < phases->count; number++)
    PUSH(c->arena, parts,
         store_phase(ir, phase_at(ir, statement, phases, number, true), number, scratch, value));

  PUSH(c->arena, parts, interleaving_stage(ir, statement, phases, value, scratch));
  return parts;
}

static bool shares_sectors(Ir *ir, const Stage *statement, const Phases *phases) {
  FOR_EACH (store, statement->stores) {
    if (!store->target) continue;
    Access written = access_at(ir, store->target, store->subscripts);
    FOR_EACH (row, statement->rows)
      if (phases->periods[(*row)->as.number] > 1 &&
          stride_along(ir, &written, *row) * written.element_bytes < SECTOR_BYTES)
        return true;
  }
  return false;
}

StageList split_into_phases(Compilation *c, const Stage *statement) {
  Phases phases = find_phases(c->ir, statement);
  StageList parts = {0};
  if (!phases.count) return parts;
  if (!stores_afresh(statement) || shares_sectors(c->ir, statement, &phases))
    parts = split_through_scratch(c, statement, &phases);
  return parts.count ? parts : split_directly(c->ir, statement, &phases);
}
