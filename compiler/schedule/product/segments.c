#include "compiler/schedule/product/segments.h"

#include "compiler/codegen/emit.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

enum { MOST_REDUCTIONS = 8 };

static bool is_along_column(const Segments *s, const Expr *expr) {
  return is_row_reduction(s->stage, expr) && reduction_index(expr) == s->column;
}

static bool enters_column(const Expr *expr, const void *segments) {
  return !is_reduction(expr) || is_along_column(segments, expr);
}

static const Expr *flat_index(Ir *ir, const Segments *s, const Expr *row) {
  const Expr *count = row ? index_end(row) : ir_integer(ir, 1);
  return ir_index(ir, (row ? row : s->column)->as.number, ir_integer(ir, 0),
                  scaled(ir, count, s->length), s->column->name);
}

static const Expr *joined_position(Ir *ir, const Segments *s, const Expr *row) {
  return plus(ir, scaled(ir, row, s->length), s->column);
}

// An inner reduction over the flat rows, if it uses `row` and the column only as one position.
static const Expr *flat_inner(Ir *ir, const Segments *s, const Expr *row, const Expr *inner) {
  Rewrite *flattening = rewrite_create(ir);
  if (row) flattening->images[row->as.number] = ir_integer(ir, 0);
  flattening->images[s->column->as.number] = flat_index(ir, s, row);
  return rewrite(flattening, inner);
}

static const Expr *unflat_inner(Ir *ir, const Segments *s, const Expr *row, const Expr *flat) {
  return substitute(ir, flat, flat_index(ir, s, row),
                    row ? joined_position(ir, s, row) : s->column);
}

static bool counts_segments(Ir *ir, const Segments *s, const Expr *row) {
  FOR_EACH (inner, s->inner)
    if (unflat_inner(ir, s, row, flat_inner(ir, s, row, *inner)) != *inner) return false;
  return true;
}

static const Expr *flatten_leaf(Rewrite *self, const Expr *expr) {
  const Segments *s = self->context;
  if (!is_reduction(expr)) return NULL;
  FOR_EACH (known, s->reductions)
    if (known->reduction == expr) return known->result;
  return flat_inner(self->ir, s, s->counted_by, expr);
}

static Rewrite *flattening(Ir *ir, Segments *s) {
  Rewrite *to = rewrite_create(ir);
  to->context = s;
  to->before = flatten_leaf;
  to->images[s->column->as.number] = modulo(ir, s->along, s->length);
  if (s->counted_by) to->images[s->counted_by->as.number] = divided(ir, s->along, s->length);
  return to;
}

static void show_work(Ir *ir, Segments *s, const Store *model, const Expr *value) {
  FOR_EACH (store, s->flat.stores)
    if (store->value == value) return;
  PUSH(ir->arena, s->flat.stores,
       (Store){.target = model->target,
               .indices = s->flat.rows,
               .subscripts = model->subscripts,
               .value = value,
               .condition = ir_bool(ir, true)});
}

static bool flatten(Ir *ir, Segments *s, ExprList reductions) {
  s->along = flat_index(ir, s, s->counted_by);
  FOR_EACH (row, s->stage->rows)
    PUSH(ir->arena, s->flat.rows, *row == s->counted_by ? s->along : *row);
  if (!s->counted_by) PUSH(ir->arena, s->flat.rows, s->along);
  Rewrite *to = flattening(ir, s);
  s->end = rewrite(to, index_end(s->column));
  FOR_EACH (it, reductions) {
    const Expr *result =
        local_element(ir, local_like(ir, "result", *it), (*it)->type, (ExprList){0});
    SegmentReduction flat = {*it, rewrite(to, reduction_body(*it)), result};
    PUSH(ir->arena, s->reductions, flat);
  }
  Store model = {0};
  FOR_EACH (store, s->stage->stores) {
    Store flat = store_rewrite(to, store);
    Stage *own = store_column(s->stage, store) ? &s->for_results : &s->for_segments;
    PUSH(ir->arena, own->stores, flat);
    if (flat.target && (!model.target || own == &s->for_results)) model = flat;
  }
  if (!model.target) return false;
  FOR_EACH (inner, s->inner) show_work(ir, s, &model, rewrite(to, *inner));
  if (s->flat.stores.count < s->inner.count) return false;
  FOR_EACH (it, s->reductions) show_work(ir, s, &model, it->term);
  FOR_EACH (store, s->for_results.stores) show_work(ir, s, &model, store->value);
  return true;
}

static bool has_plain_stores(const Stage *stage, const Expr *column) {
  FOR_EACH (store, stage->stores) {
    const Expr *own = store_column(stage, store);
    if ((store->mode != STORE_SET && store->mode != STORE_FAULT) || store->may_collide ||
        (store->target && store->target->previous) || (own && own != column) ||
        store->indices.count > stage->rows.count + 1)
      return false;
  }
  return true;
}

const Segments *find_segments(Compilation *c, const Stage *stage, const Expr *column) {
  Ir *ir = c->ir;
  int64_t most = index_end(column)->range.high;
  if (!is_integer(index_low(column), 0) || most < 2 || most > LONGEST_SEGMENT ||
      index_end(column)->nesting || stage->rows.count >= MAX_RANK ||
      !has_plain_stores(stage, column))
    return NULL;
  Segments *s = NEW(c->arena, Segments);
  *s = (Segments){stage, column, .length = 2};
  while (s->length < most) s->length *= 2;
  ExprList roots = stage_roots(c->arena, stage), reductions = {0};
  ExprList nodes = walk_all(c->arena, roots.items, roots.count, enters_column, s);
  FOR_EACH (node, nodes) {
    ExprList *kind = is_along_column(s, *node) ? &reductions : &s->inner;
    if (is_reduction(*node)) PUSH(c->arena, *kind, *node);
  }
  if (!reductions.count || reductions.count > MOST_REDUCTIONS || !s->inner.count) return NULL;
  FOR_EACH (row, stage->rows)
    if (!s->counted_by && counts_segments(ir, s, *row)) s->counted_by = *row;
  return flatten(ir, s, reductions) ? s : NULL;
}

bool find_segmented_product(Compilation *c, const Segments *s, Product *p) {
  const char *note = NULL;
  if (!find_product(c, &s->flat, p, &note) || p->others.count || !suits_tensor_cores(p))
    return false;
  if (p->terms.count == 1 && list_holds(&p->sides[LEFT].indices, s->along))
    *p = with_sides_swapped(p);
  if (!p->sides[LEFT].indices.count || !list_holds(&p->sides[RIGHT].indices, s->along))
    return false;
  ExprList columns = {0};
  FOR_EACH (index, p->sides[RIGHT].indices)
    if (*index != s->along) PUSH(c->arena, columns, *index);
  PUSH(c->arena, columns, s->along);
  p->sides[RIGHT].indices = columns;
  p->segment = s->length;
  p->segments = s;
  return true;
}

typedef struct {
  ExprList olds, news;
} Replacements;

static const Expr *replace_inner(Rewrite *self, const Expr *expr) {
  const Replacements *inner = self->context;
  for (int i = 0; i < inner->olds.count; i++)
    if (expr == inner->olds.items[i]) return inner->news.items[i];
  return NULL;
}

Stage with_inner_reductions(Ir *ir, const Segments *s, const Stage *flat) {
  Replacements inner = {.olds = s->inner};
  for (int i = 0; i < s->inner.count; i++)
    PUSH(ir->arena, inner.news, unflat_inner(ir, s, s->counted_by, flat->stores.items[i].value));
  Rewrite *with = rewrite_create(ir);
  with->context = &inner;
  with->before = replace_inner;
  return stage_rewrite(with, s->stage);
}
