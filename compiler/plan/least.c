#include "compiler/plan/least.h"

#include "compiler/ir/outline.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/cost.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/scan.h"

#include <math.h>

static bool is_data(const Expr *expr) { return expr->op == OP_READ || expr->op == OP_SCALAR; }

static bool has_extent_from_data(Ir *ir, const Expr *index) {
  ExprList nodes = walk(ir->arena, index_extent(ir, index));
  FOR_EACH (node, nodes)
    if (is_data(*node)) return true;
  return false;
}

// A range that grows with another index is, on average, half its longest.
static double mean_extent(Ir *ir, const Expr *index) {
  const Expr *extent = index_extent(ir, index);
  if (is_constant(extent)) return (double)extent->as.value.integer;
  if (is_rectangular(ir->arena, index) || has_extent_from_data(ir, index)) return NAN;
  return typical_extent(ir, index) / 2;
}

// By level, the mean extents of the indices that `expr` uses. Its operands' are known.
static const double *extents_of(Ir *ir, const ExprMap *known, const Expr *expr) {
  const Expr *const *operands = expr->args;
  const Expr *parts[3];
  int count = expr->op == OP_INDEX ? 0 : expr->count;
  if (is_reduction(expr)) {
    parts[0] = index_low(reduction_index(expr));
    parts[1] = index_end(reduction_index(expr));
    parts[2] = reduction_body(expr);
    operands = parts;
    count = 3;
  }
  double *extents = NEW_ARRAY(ir->arena, double, levels_above(expr->uses) + 1);
  if (expr->op == OP_INDEX) extents[expr->as.number] = mean_extent(ir, expr);
  for (int i = 0; i < count; i++) {
    const double *theirs = map_get(known, operands[i]);
    for (Levels left = operands[i]->uses & expr->uses; left; left &= left - 1)
      extents[__builtin_ctzll(left)] = theirs[__builtin_ctzll(left)];
  }
  return extents;
}

// A scan adds one term to its neighbour's value.
static double terms_of(Ir *ir, const Stage *stage, const Expr *reduction) {
  FOR_EACH (index, stage->stores.items[0].indices)
    if (is_scan(ir, reduction, *index, NULL) || is_backward_scan(ir, reduction, *index)) return 1;
  return mean_extent(ir, reduction_index(reduction));
}

// Such a choice spares an unknown share of the reduction's work.
static bool masks_a_reduction(const Expr *expr) {
  return expr->op == OP_SELECT && !expr->args[0]->nesting &&
         !expr->args[1]->nesting != !expr->args[2]->nesting;
}

// A sum that follows a running maximum needs each term only once, however that maximum moves.
static Stage with_terms_alone(Ir *ir, const Stage *stage) {
  ExprList roots = stage_roots(ir->arena, stage);
  ExprList nodes = walk_all(ir->arena, roots.items, roots.count, outside_reductions, NULL);
  Rewrite *replacing = rewrite_create(ir);
  FOR_EACH (node, nodes) {
    const Following *following = following_of(ir, *node);
    if (following && terms_of(ir, stage, *node) == 1)
      rewrite_as(
          replacing, *node,
          ir_op(ir, OP_SUM, reduction_index(*node), term_against(ir, following, following->score)));
  }
  return replacing->has_settled ? stage_rewrite(replacing, stage) : *stage;
}

// `counted` has the points of each outline so far, since a let may be inlined in several stages.
static double stage_operations(Ir *ir, const Stage *given, ExprMap *counted) {
  const Stage once = with_terms_alone(ir, given), *stage = &once;
  ExprList nodes = stage_nodes(ir->arena, stage);
  ExprMap known = {.arena = ir->arena}, outlines = known;
  double operations = 0;
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    const double *extents = extents_of(ir, &known, expr);
    const Expr *outline = outline_hash(ir, &outlines, expr);
    map_put(&known, expr, extents);
    map_put(&outlines, expr, outline);
    if (masks_a_reduction(expr)) return NAN;
    if (!type_is_float(expr->type) || op_info[expr->op].form == FORM_SPECIAL) continue;
    double points = is_reduction(expr) ? terms_of(ir, stage, expr) : 1 + (expr->op == OP_FMA);
    for (Levels left = expr->uses; left; left &= left - 1) points *= extents[__builtin_ctzll(left)];
    double *most = (double *)map_get(counted, outline);
    if (!most) map_put(counted, outline, most = NEW(ir->arena, double));
    if (points <= *most) continue;
    operations += points - *most;
    *most = points;
  }
  return operations;
}

double least_operations(Ir *ir, StageList stages) {
  double operations = 0;
  ExprMap counted = {.arena = ir->arena};
  FOR_EACH (stage, stages) operations += stage_operations(ir, stage, &counted);
  return isnan(operations) ? 0 : operations;
}

static bool has_count_from_data(Ir *ir, const Access *access) {
  ExprList nodes = walk_all(ir->arena, &access->offset, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_INDEX && has_extent_from_data(ir, *node)) return true;
  return false;
}

typedef struct {
  const Buffer *buffer;
  double read, written;
} BufferTraffic;

static double bytes_of(Ir *ir, StageList stages, bool with_scratch) {
  LIST(BufferTraffic) traffic = {0};
  FOR_EACH (stage, stages) {
    AccessList accesses = find_accesses(ir, stage);
    FOR_EACH (access, accesses) {
      const Buffer *buffer = access->tensor->buffer;
      if (buffer->parameter < 0 && !with_scratch) continue;
      if (!is_constant(tensor_elements(ir, access->tensor)) || has_count_from_data(ir, access))
        return 0;
      BufferTraffic *own = NULL;
      FOR_EACH (other, traffic)
        if (other->buffer == buffer) own = other;
      if (!own) PUSH(ir->arena, traffic, (BufferTraffic){.buffer = buffer});
      if (!own) own = &traffic.items[traffic.count - 1];
      if (!access->read)
        own->written = fmax(own->written, access->bytes);
      else if (with_scratch || access->tensor->kind == TENSOR_INPUT)
        own->read = fmax(own->read, access->bytes);
    }
  }
  double bytes = 0;
  FOR_EACH (own, traffic) bytes += own->read + own->written;
  return bytes;
}

double least_bytes(Ir *ir, StageList stages) { return bytes_of(ir, stages, false); }

static bool reads_8_bit_floats(Arena *arena, StageList stages) {
  FOR_EACH (stage, stages) {
    ExprList reads = stage_reads(arena, stage);
    FOR_EACH (read, reads)
      if (type_is_f8((*read)->as.tensor->type)) return true;
  }
  return false;
}

double least_time(const Compilation *c, StageList stages, bool with_scratch) {
  const Target *target = &c->facts->target;
  double cycle = target->megahertz * target->multiprocessors, arithmetic = 0;
  bool reduces = false;
  FOR_EACH (stage, stages)
    FOR_EACH (store, stage->stores) reduces |= store->value->nesting > 0;
  if (reduces) arithmetic = least_operations(c->ir, stages) / target->mma_rate / cycle;
  if (arithmetic && reads_8_bit_floats(c->arena, stages)) arithmetic /= 2;
  return LAUNCH_MICROSECONDS +
         fmax(arithmetic, bytes_of(c->ir, stages, with_scratch) / target->memory_rate);
}
