#include "compiler/fuse/cut.h"

#include "compiler/fuse/domain.h"
#include "compiler/fuse/rows.h"
#include "compiler/fuse/scan.h"
#include "compiler/ir/linear.h"
#include "compiler/ir/simplify.h"

// Past this, a reduction that is not repeated stays a loop in each thread rather than be stored.
static const double MOST_POINTS_WORTH_STORING = 0x1p28;

static const Expr *bound_of(Ir *ir, const Expr *expr, bool above, int depth) {
  if (is_known_at_launch(ir->arena, expr)) return expr;
  if (depth == MAX_RANK) return NULL;
  if (expr->op == OP_INDEX) {
    const Expr *bound = bound_of(ir, expr->args[above], above, depth + 1);
    return bound ? shifted(ir, bound, -above) : NULL;
  }
  if (expr->op == OP_MIN || expr->op == OP_MAX) {
    const Expr *a = bound_of(ir, expr->args[0], above, depth + 1);
    const Expr *b = bound_of(ir, expr->args[1], above, depth + 1);
    if (a && b) return simple(ir, expr->op, a, b);
    return (expr->op == OP_MIN) == above ? (a ? a : b) : NULL;
  }
  Linear sum = linear_of(expr);
  if (sum.wrapped || sum.terms[0].atom == expr) return NULL;
  const Expr *total = ir_integer(ir, sum.constant);
  for (int i = 0; i < sum.count; i++) {
    Term term = sum.terms[i];
    const Expr *bound = bound_of(ir, term.atom, above == (term.factor > 0), depth + 1);
    if (!bound) return NULL;
    total = plus(ir, total, scaled(ir, bound, term.factor));
  }
  return total;
}

const Expr *launch_bound(Ir *ir, const Expr *expr, bool above) {
  return bound_of(ir, expr, above, 0);
}

typedef struct {
  Reindexing to;
  const Expr *subscripts[MAX_RANK];
} Box;

// The index that a scan's widest read lies along, which its scratch should lie along too; or none.
static Levels fastest_index(Arena *arena, const Expr *expr) {
  if (!is_reduction(expr) || is_rectangular(arena, reduction_index(expr))) return 0;
  ExprList nodes = walk(arena, expr);
  const Expr *widest = NULL;
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ && (*node)->count > (widest ? widest->count : 0)) widest = *node;
  Levels along = widest ? widest->args[widest->count - 1]->needs & expr->uses : 0;
  return along & (along - 1) ? 0 : along;
}

// Indices from 0 over a box around the points that `expr` has a value at.
static bool find_box(Ir *ir, const Expr *expr, const Expr *const *scope, Box *box) {
  box->to = reindexing_start(ir);
  Levels last = fastest_index(ir->arena, expr);
  for (Levels left = expr->needs; left;) {
    int level = __builtin_ctzll(left == last ? left : left & ~last), rank = box->to.indices.count;
    left &= ~level_bit(level);
    box->to.rewrite->images[level] = ir_integer(ir, 0);
    if (!(expr->uses & level_bit(level))) continue;
    const Expr *index = scope[level];
    const Expr *low = bound_of(ir, index_low(index), false, 0);
    const Expr *end = bound_of(ir, index_end(index), true, 0);
    if (!low || !end || rank == MAX_RANK) return false;
    const Expr *boxed = ir_index(ir, level, low, end, index->name);
    reindexing_join(&box->to, &boxed, 1);
    box->subscripts[rank] = minus(ir, index, low);
  }
  return true;
}

static const Expr *read_of_box(Compilation *c, const Expr *expr, const Box *box, TensorList *made) {
  const Expr *value = rewrite(box->to.rewrite, expr);
  const Tensor *tensor = map_get(&c->stored, value);
  if (!tensor || tensor->rank != box->to.indices.count) {
    if (!made) return NULL;
    const char *name = expr->name           ? expr->name
                       : is_reduction(expr) ? op_info[expr->op].spelling
                                            : "t";
    tensor = scratch_for(c, name, box->to.indices, value);
    if (__builtin_popcountll(value->uses) == tensor->rank) map_put(&c->stored, value, tensor);
  }
  if (!tensor->buffer->is_filled) { // it may have been cut out for a stage that comes later
    if (!made) return NULL;
    bool listed = false;
    FOR_EACH (other, *made) listed |= *other == tensor;
    if (!listed) PUSH(c->arena, *made, tensor);
  }
  return ir_read(c->ir, tensor, box->subscripts);
}

const Expr *cut_out(Compilation *c, const Expr *expr, const Expr *const *scope, TensorList *made) {
  Box box;
  return find_box(c->ir, expr, scope, &box) ? read_of_box(c, expr, &box, made) : NULL;
}

typedef struct {
  Compilation *c;
  const Stage *stage;
  const Store *store;
  TensorList *made;
  bool lacks_a_tensor;
} Cutter;

static bool is_own_scan(const Cutter *cutter, const Expr *expr) {
  ScanList scans = store_scans(cutter->c->ir, cutter->stage, cutter->store);
  FOR_EACH (scan, scans)
    if (scan->reduction == expr) return true;
  return false;
}

static bool is_any_scan(Ir *ir, const Expr *expr, const Expr *const *scope) {
  for (Levels left = expr->uses; left; left &= left - 1) {
    const Expr *index = scope[__builtin_ctzll(left)];
    if (is_scan(ir, expr, index, NULL) || is_backward_scan(ir, expr, index)) return true;
  }
  return false;
}

// The indices of the loops around the scope that `self` stands for.
static Levels open_levels(const Rewrite *self, const Cutter *cutter) {
  if (self->outer) return self->bound | (self->bound - 1);
  Levels levels = 0;
  FOR_EACH (index, cutter->store->indices) levels |= (*index)->uses;
  return levels;
}

static bool has_fixed_shape(const Box *box) {
  FOR_EACH (index, box->to.indices)
    if (!is_constant(index_end(*index))) return false;
  return true;
}

static const Expr *cut_if_better(Rewrite *self, const Expr *expr) {
  Cutter *cutter = self->context;
  Ir *ir = self->ir;
  if (!expr->nesting) return self->outer ? NULL : expr;
  if (!is_reduction(expr) || is_short_reduction(ir, expr)) return NULL;
  if (!self->outer && (is_row_reduction(cutter->stage, expr) || is_own_scan(cutter, expr)))
    return NULL;
  // Inside a reduction the indices may have moved, so look at it as it will be.
  Rewrite moving = {.ir = ir, .done.arena = ir->arena};
  const Expr *scope[MAX_LEVELS] = {0};
  for (Levels left = expr->needs; left; left &= left - 1) {
    const Expr *image = moving.images[__builtin_ctzll(left)] = self->images[__builtin_ctzll(left)];
    if (image->op == OP_INDEX) scope[image->as.number] = image;
  }
  const Expr *moved = rewrite(&moving, expr);
  Box box;
  if (!find_box(ir, moved, scope, &box)) return NULL;
  bool repeated = expr->uses != open_levels(self, cutter) || is_any_scan(ir, moved, scope);
  bool small = typical_points(ir, box.to.indices) <= MOST_POINTS_WORTH_STORING &&
               (has_fixed_shape(&box) || is_constant(index_end(reduction_index(expr))));
  if (!repeated && !small) return NULL;
  const Expr *read = read_of_box(cutter->c, moved, &box, cutter->made);
  cutter->lacks_a_tensor |= !read;
  return read;
}

bool cut_reductions(Compilation *c, Stage *stage, TensorList *made) {
  Stage result = *stage;
  result.stores.items = NEW_ARRAY(c->arena, Store, stage->stores.capacity);
  Cutter cutter = {c, stage, .made = made};
  for (int i = 0; i < stage->stores.count; i++) {
    const Store *store = cutter.store = &stage->stores.items[i];
    Reindexing to = reindexing_start(c->ir);
    to.rewrite->context = &cutter;
    to.rewrite->before = cut_if_better;
    FOR_EACH (index, store->indices) reindexing_keep(&to, *index);
    result.stores.items[i] = store_rewrite(to.rewrite, store);
    result.stores.items[i].indices = to.indices;
  }
  *stage = result;
  return !cutter.lacks_a_tensor;
}
