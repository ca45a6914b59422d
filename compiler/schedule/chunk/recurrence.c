#include "compiler/schedule/chunk/recurrence.h"

#include "compiler/ir/range.h"
#include "compiler/schedule/chunk/algebra.h"

enum { FEWEST_ALONG_A_SIDE = 8, MOST_FEATURES = 256, MOST_COLUMNS = 1 << 20 };

typedef struct {
  Ir *ir;
  Pass pass;
  const Store *update, *start; // of the state; the start may be null
} RecurrenceSurvey;

const Expr *held_result(Ir *ir) {
  return ir_node(ir, OP_CALL, TYPE_F32, (Payload){.function = "result"}, 0, NULL);
}

static bool reads_buffer(Arena *arena, const Expr *expr, const Tensor *tensor) {
  ExprList nodes = walk(arena, expr);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ && (*node)->as.tensor->buffer == tensor->buffer) return true;
  return false;
}

// The first sum in `expr` that reads the state, or null.
static const Expr *sum_of_state(const RecurrenceSurvey *survey, const Expr *expr) {
  ExprList nodes = walk_all(survey->ir->arena, &expr, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_SUM && (*node)->type == TYPE_F32 &&
        reads_buffer(survey->ir->arena, *node, survey->update->target))
      return *node;
  return NULL;
}

// The element of the state that an output sums, and the dimension that it sums along; or null.
static const Expr *summed_element(const RecurrenceSurvey *survey, const Store *output,
                                  int *dimension) {
  const Expr *sum = sum_of_state(survey, output->value);
  if (!sum) return NULL;
  ExprList nodes = walk_all(survey->ir->arena, &sum->args[1], 1, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_READ || (*node)->as.tensor != survey->update->target) continue;
    for (*dimension = 0; *dimension < (*node)->count; ++*dimension)
      if ((*node)->args[*dimension] == reduction_index(sum)) return *node;
  }
  return NULL;
}

static bool is_a_side(const Expr *extent, int most) {
  return is_constant(extent) && range_within(extent->range, FEWEST_ALONG_A_SIDE, most);
}

static void make_indices(Ir *ir, const Tensor *state, int features, int columns,
                         MatrixRecurrence *it) {
  const Expr *at[MAX_RANK], *zero = ir_integer(ir, 0);
  it->batch = (ExprList){0};
  for (int d = 0; d < state->rank; d++) {
    at[d] = zero;
    if (d == features || d == columns || is_integer(state->shape[d], 1)) continue;
    at[d] = ir_index(ir, it->batch.count, zero, state->shape[d], "batch");
    PUSH(ir->arena, it->batch, at[d]);
  }
  it->column = at[columns] = ir_index(ir, it->batch.count, zero, state->shape[columns], "j");
  it->feature = at[features] = ir_index(ir, it->batch.count + 1, zero, state->shape[features], "i");
  it->element = ir_read(ir, state, at);
}

// The terms of a sum over all the features, as a line in the state.
static bool take_sum_apart(Ir *ir, const MatrixRecurrence *it, const Expr *sum, Line *line) {
  const Expr *index = reduction_index(sum);
  return is_integer(index_low(index), 0) && index_end(index) == index_end(it->feature) &&
         as_line(ir, substitute(ir, reduction_body(sum), index, it->feature), it->element, line) &&
         line->slope;
}

static bool take_update_apart(const RecurrenceSurvey *survey, MatrixRecurrence *it) {
  Ir *ir = survey->ir;
  Line line;
  Outer added;
  if (!as_line(ir, stored_at(ir, survey->update, it->element->args), it->element, &line) ||
      !line.slope || !line.rest || !as_outer(ir, line.rest, it->feature, it->column, &added))
    return false;
  it->terms[TERM_DECAY] = line.slope;
  it->terms[TERM_KEY] = added.left;
  it->value = added.right;
  return true;
}

// All the outputs must be made from one sum, which is given.
static const Expr *place_outputs(const RecurrenceSurvey *survey, int features,
                                 MatrixRecurrence *it) {
  Ir *ir = survey->ir;
  const Expr *sum = NULL, **at = COPY_ARRAY(ir->arena, it->element->args, it->element->count);
  at[features] = NULL;
  it->outputs = (Stores){0};
  FOR_EACH (slice, survey->pass.slices) {
    int dimension;
    const Expr *read = summed_element(survey, slice, &dimension);
    Rewrite *moving = read && dimension == features
                          ? rewrite_to_element(ir, slice->indices, read->as.tensor, read->args, at)
                          : NULL;
    if (!moving) return NULL;
    Store output = store_rewrite(moving, slice);
    if (!sum) sum = sum_of_state(survey, output.value);
    if (!sum) return NULL;
    Rewrite *holding = rewrite_create(ir);
    rewrite_as(holding, sum, held_result(ir));
    PUSH(ir->arena, it->outputs, store_rewrite(holding, &output));
  }
  return sum;
}

static bool take_result_apart(Ir *ir, const Expr *sum, MatrixRecurrence *it) {
  Line line;
  Outer own = {NULL, it->value};
  if (!sum || !take_sum_apart(ir, it, sum, &line) ||
      (line.rest && !as_outer(ir, line.rest, it->feature, it->column, &own)))
    return false;
  it->terms[TERM_QUERY] = line.slope;
  it->terms[TERM_OWN] = own.left;
  return own.right == it->value;
}

// In the delta rule, the value is affine in a sum over the state.
static bool take_probe_apart(const RecurrenceSurvey *survey, MatrixRecurrence *it) {
  Ir *ir = survey->ir;
  const Expr *sum = sum_of_state(survey, it->value);
  it->terms[TERM_PROBE] = NULL;
  if (!sum) return true;
  Line value, probe;
  if (!as_line(ir, it->value, sum, &value) || !value.rest || !take_sum_apart(ir, it, sum, &probe))
    return false;
  it->terms[TERM_PROBE] = multiple_of(ir, value.slope, probe.slope);
  it->value = value.rest;
  return !probe.rest;
}

// Whether a thread can work it out at any time, and with no loop.
static bool is_an_input(const RecurrenceSurvey *survey, const Expr *expr) {
  Arena *arena = survey->ir->arena;
  if (!expr) return true;
  FOR_EACH (store, survey->pass.wholes)
    if (reads_buffer(arena, expr, store->target)) return false;
  FOR_EACH (store, survey->pass.slices)
    if (reads_buffer(arena, expr, store->target)) return false;
  return !expr->nesting;
}

static bool has_only_inputs(const RecurrenceSurvey *survey, const MatrixRecurrence *it) {
  ExprList roots = {0};
  FOR_EACH (output, it->outputs) store_roots(survey->ir->arena, output, &roots);
  FOR_EACH (root, roots)
    if (!is_an_input(survey, *root)) return false;
  for (int i = 0; i < FEATURE_TERMS; i++)
    if (it->terms[i] &&
        (it->terms[i]->uses & it->column->uses || !is_an_input(survey, it->terms[i])))
      return false;
  return is_an_input(survey, it->value) && is_an_input(survey, it->passes) &&
         (!survey->start || is_an_input(survey, it->start));
}

static bool is_bf16(const Expr *expr) {
  return (expr->op == OP_READ && expr->as.tensor->type == TYPE_BF16) ||
         (expr->op == OP_CAST && expr->as.target == TYPE_BF16);
}

static bool outside_bf16(const Expr *expr, const void *decay) {
  return !is_bf16(expr) && expr != decay;
}

// Operands are rounded to bf16, so the data that they have along `index` must be no finer.
static bool is_coarse(Arena *arena, const MatrixRecurrence *it, const Expr *expr,
                      const Expr *index) {
  const Expr *decay = it->terms[TERM_DECAY];
  ExprList nodes = walk_all(arena, &expr, 1, outside_bf16, decay);
  bool has_bf16 = false;
  FOR_EACH (node, nodes) {
    if (*node == decay || !((*node)->uses & index->uses)) continue;
    if ((*node)->op == OP_READ && type_is_float((*node)->type) && !is_bf16(*node)) return false;
    has_bf16 |= is_bf16(*node);
  }
  return has_bf16;
}

// Results that are finer than bf16 keep their accuracy.
static bool has_coarse_results(const Pass *pass) {
  FOR_EACH (slice, pass->slices)
    if (slice->target->type != TYPE_BF16 && !is_bf16(slice->value)) return false;
  return pass->slices.count;
}

static bool try_sides(const RecurrenceSurvey *survey, int features, int columns,
                      MatrixRecurrence *it) {
  Ir *ir = survey->ir;
  make_indices(ir, survey->update->target, features, columns, it);
  it->start = survey->start ? stored_at(ir, survey->start, it->element->args) : it->element;
  return take_update_apart(survey, it) &&
         take_result_apart(ir, place_outputs(survey, features, it), it) &&
         take_probe_apart(survey, it) && has_only_inputs(survey, it) &&
         is_coarse(ir->arena, it, it->terms[TERM_KEY], it->feature) &&
         is_coarse(ir->arena, it, it->terms[TERM_QUERY], it->feature) &&
         is_coarse(ir->arena, it, it->value, it->column);
}

static bool is_needed_after(const Region *region, const Tensor *tensor) {
  return tensor->buffer->parameter >= 0 || holds_buffer(region->outside, tensor->buffer);
}

// What else the pass fills is written out where it is read, and never stored.
static bool find_state(const Region *region, RecurrenceSurvey *survey) {
  FOR_EACH (whole, survey->pass.wholes) {
    if (!survey->update && reads_buffer(survey->ir->arena, whole->value, whole->target))
      survey->update = whole;
    else if (region->depth || is_needed_after(region, whole->target))
      return false;
  }
  return survey->update && survey->update->target->type == TYPE_F32;
}

static bool find_start(const Region *region, RecurrenceSurvey *survey) {
  if (region->statements.count == 1) return true;
  Pass before;
  if (!summarise_pass(survey->ir, (StageList){region->statements.items, 1, 1}, NULL, &before))
    return false;
  survey->start = before.wholes.items;
  return survey->start->target == survey->update->target;
}

static bool may_hold_a_matrix(const Stage *loop) {
  for (int i = 0; i < loop->body_count; i++)
    FOR_EACH (store, loop->body[i].stores) {
      int sides = 0;
      for (int d = 0; store->target && d < store->target->rank; d++)
        sides += is_a_side(store->target->shape[d], MOST_COLUMNS);
      if (sides >= 2) return true;
    }
  return false;
}

bool find_matrix_recurrence(Compilation *c, const Region *region, MatrixRecurrence *found) {
  const Stage *loop = &region->statements.items[region->statements.count - 1];
  RecurrenceSurvey survey = {.ir = c->ir};
  int features;
  if (region->statements.count > 2 || !loop->loop || !may_hold_a_matrix(loop) ||
      !summarise_pass(c->ir, stage_body(loop), loop->pass, &survey.pass) ||
      !has_coarse_results(&survey.pass) || !find_state(region, &survey) ||
      !find_start(region, &survey) || !summed_element(&survey, survey.pass.slices.items, &features))
    return false;
  const Tensor *state = survey.update->target;
  if (!is_a_side(state->shape[features], MOST_FEATURES)) return false;
  *found = (MatrixRecurrence){loop->pass, loop->passes,
                              .goes_out = region->depth || is_needed_after(region, state)};
  for (int columns = state->rank; columns-- > 0;)
    if (columns != features && is_a_side(state->shape[columns], MOST_COLUMNS) &&
        try_sides(&survey, features, columns, found))
      return true;
  return false;
}
