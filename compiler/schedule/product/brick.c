#include "compiler/schedule/product/brick.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/prove.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/operand.h"
#include "compiler/schedule/product/pairs.h"
#include "compiler/stage/access.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>
#include <string.h>

enum { WORD_BYTES = 4, MOST_KEYS = 4 };

typedef struct {
  const Product *p;
  int side;
  ExprList weights;
} WeightSearch;

static bool is_key(const WeightSearch *search, const Expr *expr) {
  const Product *p = search->p;
  return expr->op == OP_READ && type_is_integer(expr->type) &&
         !(expr->uses & levels_of(p->depth)) &&
         !(search->side == RIGHT && uses_side(p, expr, RIGHT));
}

static bool is_no_key(const Expr *expr, const void *search) { return !is_key(search, expr); }

static bool is_fetched(const WeightSearch *search, const Expr *expr) {
  if (expr->op != OP_READ || is_key(search, expr)) return false;
  Type type = expr->as.tensor->type;
  ExprList under = walk_all(search->p->ir->arena, expr->args, expr->count, NULL, NULL);
  FOR_EACH (weight, search->weights)
    if (list_holds(&under, *weight)) return false;
  return type != TYPE_BOOL && type_info[type].bytes <= WORD_BYTES;
}

static bool is_not_fetched(const Expr *expr, const void *search) {
  return !is_fetched(search, expr);
}

// The outermost nodes of the side's operands and scales that `enter` stops at.
static ExprList find_in_side(const Product *p, int side, Enter *enter) {
  Arena *arena = p->ir->arena;
  WeightSearch search = {p, side, {0}};
  ExprList roots = {0}, found = {0};
  FOR_EACH (operand, p->sides[side].operands) {
    const Expr *read = main_read(p->ir, *operand);
    if (read) PUSH(arena, search.weights, read);
    PUSH(arena, roots, *operand);
  }
  FOR_EACH (scale, p->sides[side].scales) PUSH(arena, roots, *scale);
  ExprList nodes = walk_all(arena, roots.items, roots.count, enter, &search);
  FOR_EACH (node, nodes)
    if (!enter(*node, &search)) PUSH(arena, found, *node);
  return found;
}

ExprList fetched_reads(const Product *p, int side) { return find_in_side(p, side, is_not_fetched); }

static int first_of_pair(int pair, int distance) {
  return pair / distance * 2 * distance + pair % distance;
}

// The first of a run of `length` values of `index`, as a hook would know it.
static const Expr *some_start(Ir *ir, const Expr *index, int length) {
  const Expr *run = counter(ir, "run", divided_up(ir, index_extent(ir, index), length));
  return plus(ir, scaled(ir, run, length), index_low(index));
}

enum { WAIT_FOR_SHUFFLES = 5 }; // of a pair, in instructions

double instructions_to_widen(const Product *p, int side, int distance) {
  Ir *ir = p->ir;
  const Expr *operand = p->sides[side].operands.items[0], *term = innermost(p->depth);
  const Expr *weight = main_read(ir, operand), *values[PIECE_TERMS], *pairs[PIECE_TERMS / 2];
  const Expr *own = typed_parameter(ir, "own", "unsigned"),
             *other = typed_parameter(ir, "other", "unsigned");
  if (!weight) return 1;
  Rewrite *start = rewrite_create(ir);
  FOR_EACH (row, p->stage->rows)
    start->images[(*row)->as.number] = some_start(ir, *row, PIECE_TERMS);
  FOR_EACH (index, p->depth) start->images[(*index)->as.number] = some_start(ir, *index, WARP);
  Widening *w = widening_start(ir, p->format, true);
  ExprList reads = fetched_reads(p, side);
  int64_t sharers = steady_steps(ir, weight, term, PIECE_TERMS);
  for (int k = 0; k < PIECE_TERMS; k++) {
    Rewrite *at = rewrite_create(ir);
    memcpy(at->images, start->images, sizeof at->images);
    at->images[term->as.number] = shifted(ir, at->images[term->as.number], k);
    int bit = (int)(k / sharers) * 8 * type_info[weight->as.tensor->type].bytes % 32;
    FOR_EACH (read, reads)
      add_source(w, rewrite(at, *read), *read == weight ? (Bits){own, bit} : (Bits){other, 0});
    values[k] = rewrite(at, operand);
  }
  for (int i = 0; i < COUNT_OF(pairs); i++) {
    int first = first_of_pair(i, distance);
    pairs[i] = widen_pair(w, values[first], values[first + distance]);
  }
  // Pairs that one word of these stands in for may be one node, so the costliest counts for all.
  double most = 0;
  for (int i = 0; i < COUNT_OF(pairs); i++) {
    ExprList nodes = walk(ir->arena, pairs[i]), varying = {0};
    PUSH(ir->arena, varying, own);
    double count = 0;
    FOR_EACH (it, nodes) {
      const Expr *node = *it;
      bool varies = false;
      for (int a = 0; a < node->count; a++) varies |= list_holds(&varying, node->args[a]);
      if (!varies) continue;
      PUSH(ir->arena, varying, node);
      count += node->op == OP_CALL ? 1 : node->op == OP_FROM_BITS ? 0.5 : op_info[node->op].cost;
    }
    most = fmax(most, count);
  }
  return most + (w->tables.count ? WAIT_FOR_SHUFFLES : 0);
}

// One element of a tensor that the thread needs.
typedef struct {
  const Expr *read, *base, *guard;
  int64_t offset; // from `base`
  bool is_placed;
} NeededElement;

typedef struct {
  Tiled *t;
  Brick brick;
  const Expr *batch, *tile, *step, *row, *term, *keys, *fetcher, *words; // the hooks' parameters
  ExprList reads, key_reads;
  LIST(NeededElement) elements;
  ExprMap seen;
  Widening *widening;
  Rewrite *rounding; // of comparisons
  bool masks_tail;
  int word_count;
} Bricklayer;

static Spot *spot_in_brick(const Bricklayer *b, int row) {
  Tiled *t = b->t;
  Ir *ir = t->p->ir;
  Spot *spot = spot_start(&t->e, 1);
  spot_locate(spot, t->batch, b->batch, ir_integer(ir, 0));
  spot_locate(spot, t->sides[b->brick.side], b->tile,
              shifted(ir, scaled(ir, b->row, b->brick.rows), row));
  return spot;
}

// In the main loop, each of these loads would hold up those that need it.
static const Expr *emit_locate(Bricklayer *b) {
  Emitter *e = &b->t->e;
  Scope *around = e->scope;
  const Expr *hook = open_lambda(e, "locate", b->batch, b->tile, b->row, b->keys, NULL);
  Spot *spot = spot_in_brick(b, 0);
  for (int i = 0; i < b->key_reads.count; i++)
    assign(e, array_item(e->ir, b->keys, i, NULL), spot_value(spot, b->key_reads.items[i]));
  leave_to(e, around);
  return hook;
}

// Rounds the constant of `8 * i + 3 < 64` to its unit, so that all of a vector have one guard.
static const Expr *round_comparison(Rewrite *self, const Expr *expr, const Expr *const *args) {
  Ir *ir = self->ir;
  if (op_info[expr->op].form != FORM_COMPARISON || args[0]->type != TYPE_I64) return NULL;
  Linear gap;
  Range range;
  if (!gap_of_comparison(simple_like(ir, expr, args), true, &gap) || !gap.count ||
      !linear_range(&gap, &range) || !range_within(range, INT64_MIN / 2, INT64_MAX / 2))
    return NULL;
  int64_t factors = 0;
  for (int i = 0; i < gap.count; i++) factors |= gap.terms[i].factor;
  gap.constant &= -(factors & -factors);
  return simple(ir, OP_GREATER_EQUAL, linear_expr(ir, &gap), ir_integer(ir, 0));
}

// Whether a brick past the end of the sum, whose reads are all 0, is finite without being masked.
static bool ends_harmlessly(const Bricklayer *b, const Expr *operand) {
  const Product *p = b->t->p;
  Rewrite *zeroed = rewrite_create(p->ir);
  FOR_EACH (read, b->reads)
    if ((*read)->uses & levels_of(p->depth))
      rewrite_as(zeroed, *read, ir_constant(p->ir, (*read)->type, (Value){0}));
  const Expr *value = rewrite(zeroed, operand);
  if (b->brick.side == LEFT) return list_holds(&b->reads, operand) && is_real(value, 0);
  return is_constant(value) && isfinite(value->as.value.real) &&
         is_integer(modulo(p->ir, b->t->depth.items[0].extent, b->brick.terms), 0);
}

// Gives the `exprs` at one point of the brick, with their reads left as reads, and notes those.
static void take_point(Bricklayer *b, int row, const Expr *term, ExprList exprs,
                       const Expr **values) {
  Tiled *t = b->t;
  Ir *ir = t->p->ir;
  Spot *spot = spot_in_brick(b, row);
  spot_locate(spot, t->depth, b->step, term);
  Rewrite *at = rewrite_create(ir);
  memcpy(at->images, spot->at->images, sizeof at->images);
  for (int i = 0; i < b->key_reads.count; i++) {
    const Expr *read = b->key_reads.items[i];
    const Expr *key = simple_cast(ir, read->as.tensor->type, array_item(ir, b->keys, i, NULL));
    rewrite_as(at, read, key);
    rewrite_as(spot->at, read, key);
  }
  Levels depth = levels_of(t->p->depth);
  for (int i = 0; i < exprs.count; i++) {
    const Expr *expr = exprs.items[i];
    values[i] = rewrite(at, expr);
    if (b->masks_tail)
      values[i] =
          simple(ir, OP_SELECT, spot_inside(spot, depth), values[i], ir_real(ir, TYPE_F32, 0));
    values[i] = rewrite(b->rounding, values[i]);
  }
  FOR_EACH (it, b->reads) {
    const Expr *read = rewrite(b->rounding, map_get(&at->done, *it));
    const Tensor *tensor = (*it)->as.tensor;
    if (!read || read->op != OP_READ || map_get(&b->seen, read)) continue;
    map_put(&b->seen, read, read);
    const Expr *offset = spot_value(spot, tensor_offset(ir, tensor, (*it)->args));
    Levels bounded = b->brick.side == LEFT ? EVERY_AXIS : (*it)->uses;
    const Expr *guard = both(ir, spot_inside(spot, bounded),
                             spot_value(spot, tensor_holds(ir, tensor, (*it)->args)));
    int64_t constant = linear_of(offset).constant;
    PUSH(ir->arena, b->elements,
         (NeededElement){read, shifted(ir, offset, -constant), rewrite(b->rounding, guard),
                         constant, false});
  }
}

static NeededElement *element_after(const Bricklayer *b, const NeededElement *first, int distance) {
  FOR_EACH (it, b->elements)
    if (!it->is_placed && it->offset == first->offset + distance && it->base == first->base &&
        it->guard == first->guard && it->read->as.tensor == first->read->as.tensor)
      return it;
  return NULL;
}

// Fetches `bytes` from `first` on in one access, if they are aligned and all are needed.
static void fetch_run(Bricklayer *b, NeededElement *first, int bytes, bool is_stream) {
  Ir *ir = b->t->p->ir;
  const Tensor *tensor = first->read->as.tensor;
  int size = type_info[tensor->type].bytes, count = bytes / size;
  const Expr *offset = shifted(ir, first->base, first->offset);
  if (!count || (count > 1 &&
                 (tensor->buffer->alignment < bytes || known_zeros(offset) < __builtin_ctz(count))))
    return;
  for (int i = 1; i < count; i++)
    if (!element_after(b, first, i)) return;
  const char *function =
      arena_printf(ir->arena, is_stream ? ".fetch<%d, true>" : ".fetch<%d>", bytes);
  evaluate(&b->t->e, call(ir, TYPE_BOOL, function, b->fetcher, ir_integer(ir, b->word_count),
                          address_of(ir, tensor, offset), first->guard, NULL));
  for (int i = 0; i < count; i++) {
    NeededElement *element = i ? element_after(b, first, i) : first;
    const Expr *word = array_item(ir, b->words, b->word_count + i * size / WORD_BYTES, NULL);
    add_source(b->widening, element->read, (Bits){word, i * size % WORD_BYTES * 8});
    element->is_placed = true;
  }
  b->word_count += (int)divide_up(bytes, WORD_BYTES);
}

static const Expr *open_hook(Bricklayer *b, const char *verb, const Expr *first, const Expr *second,
                             const Expr *third) {
  Ir *ir = b->t->p->ir;
  const char *name = operand_name(ir, b->t->p->sides[b->brick.side].operands.items[0]);
  return open_lambda(&b->t->e, JOIN(ir->arena, verb, "_", name), b->batch, b->tile, b->step, b->row,
                     b->term, b->keys, first, second, third, NULL);
}

static const Expr *emit_fetch(Bricklayer *b, bool is_stream) {
  const Product *p = b->t->p;
  Scope *around = b->t->e.scope;
  const Expr *hook = open_hook(b, "fetch", b->fetcher, NULL, NULL);
  for (int bytes = VECTOR_BYTES; bytes; bytes /= 2)
    FOR_EACH (element, b->elements) {
      bool is_weight = false;
      FOR_EACH (operand, p->sides[b->brick.side].operands)
        is_weight |= main_read(p->ir, *operand) &&
                     main_read(p->ir, *operand)->as.tensor == element->read->as.tensor;
      if (!element->is_placed)
        fetch_run(b, element, bytes, is_stream && is_weight && bytes >= WORD_BYTES);
    }
  leave_to(&b->t->e, around);
  return hook;
}

// The hook gives `count` of `values` in `out`: all of them, or those of one `part`.
static const Expr *emit_giving(Bricklayer *b, const char *verb, ExprList values, int count) {
  Emitter *e = &b->t->e;
  Ir *ir = e->ir;
  Type type = values.items[0]->type;
  const Expr *part = counter(ir, "part", ir_integer(ir, values.count / count));
  const Expr *out = array_parameter(ir, "out", type, type_info[type].cuda, 0);
  FOR_EACH (entry, b->widening->tables) emit(e, *entry);
  Scope *around = e->scope;
  const Expr *hook = open_hook(b, verb, b->words, part, out);
  Scope *body = e->scope;
  for (int first = 0; first < values.count; first += count) {
    open_if(e, simple(ir, OP_EQUAL, part, ir_integer(ir, first / count)));
    emit_all(e, values.items + first, count);
    for (int i = 0; i < count; i++)
      assign(e, array_item(ir, out, i, NULL), values.items[first + i]);
    leave_to(e, body);
  }
  leave_to(e, around);
  return hook;
}

// Two rows by two pairs are the four words of a left operand of the tensor cores, and each part has
// those of all the rows. A brick of one row is one part.
static const Expr *emit_widen(Bricklayer *b, const Expr **points, int operands) {
  Brick brick = b->brick;
  int pairs = brick.terms / 2, together = brick.rows == 1 ? pairs : 2,
      abreast = (int)smaller(brick.rows, 2);
  ExprList words = {0};
  for (int part = 0; part < pairs; part += together)
    for (int operand = 0; operand < operands; operand++)
      for (int top = 0; top < brick.rows; top += abreast)
        for (int i = 0; i < together * abreast; i++) {
          int at =
              (top + i % abreast) * brick.terms + first_of_pair(part + i / abreast, brick.distance);
          PUSH(b->t->p->ir->arena, words,
               widen_pair(b->widening, points[at * operands + operand],
                          points[(at + brick.distance) * operands + operand]));
        }
  return emit_giving(b, "widen", words, words.count * together / pairs);
}

BrickHooks emit_brick(Tiled *t, Brick brick, bool is_stream) {
  const Product *p = t->p;
  Ir *ir = p->ir;
  const ProductSide *side = &p->sides[brick.side];
  Bricklayer b = {t,
                  brick,
                  counter(ir, "batch", tiling_count(ir, t->batch)),
                  tile_parameter(t, "tile", brick.side),
                  counter(ir, "step", tiling_count(ir, t->depth)),
                  counter(ir, brick.side == LEFT ? "row" : "columns",
                          ir_integer(ir, tile_length(t->sides[brick.side]) / brick.rows)),
                  counter(ir, "terms", ir_integer(ir, tile_length(t->depth) / brick.terms)),
                  array_parameter(ir, "keys", TYPE_I64, "long long", 0),
                  typed_parameter(ir, "fetcher", "tk::Fetcher"),
                  array_parameter(ir, "words", TYPE_U32, "unsigned", 0),
                  fetched_reads(p, brick.side),
                  find_in_side(p, brick.side, is_no_key),
                  .seen = {.arena = ir->arena},
                  .widening = widening_start(ir, p->format, brick.side == RIGHT)};
  b.key_reads.count = (int)smaller(b.key_reads.count, MOST_KEYS); // any others are read again
  b.rounding = rewrite_create(ir);
  b.rounding->after = round_comparison;
  FOR_EACH (operand, side->operands) b.masks_tail |= !ends_harmlessly(&b, *operand);
  int operands = side->operands.count, count = brick.rows * brick.terms;
  const Expr **points = NEW_ARRAY(ir->arena, const Expr *, count *operands);
  for (int at = 0; at < count; at++)
    take_point(&b, at / brick.terms, shifted(ir, scaled(ir, b.term, brick.terms), at % brick.terms),
               side->operands, &points[at * operands]);
  ExprList scales = {0};
  if (p->block && brick.side == RIGHT) {
    scales = (ExprList){NEW_ARRAY(ir->arena, const Expr *, brick.rows *operands),
                        brick.rows * operands, 0};
    for (int row = 0; row < brick.rows; row++)
      take_point(&b, row, ir_integer(ir, 0), side->scales, &scales.items[row * operands]);
  }
  const Expr *locate = emit_locate(&b), *fetch = emit_fetch(&b, is_stream);
  const Expr *widen = emit_widen(&b, points, operands);
  FOR_EACH (scale, scales) *scale = widen_one(b.widening, *scale);
  const Expr *scale = scales.count ? emit_giving(&b, "scale", scales, scales.count) : NULL;
  return (BrickHooks){call(ir, TYPE_BOOL, "tk::packed_operand", locate, fetch, widen, scale, NULL),
                      (int)larger(b.word_count, 1)};
}
