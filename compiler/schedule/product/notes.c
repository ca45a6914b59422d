#include "compiler/schedule/product/notes.h"

#include "compiler/schedule/product/operand.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#define MISSED "no tensor cores, since "

static const Expr *ragged_index(Arena *arena, ExprList indices) {
  FOR_EACH (index, indices)
    if (!is_rectangular(arena, *index)) return *index;
  return NULL;
}

static const char *note_on_reduction(Compilation *c, const Stage *stage, const Expr *reduction) {
  ExprList depth = {0}, indices = stage->stores.items[0].indices;
  const Expr *term = nest_term(c->arena, reduction, &depth);
  if (reduction->op != OP_SUM || half_of_term(term) == TYPE_COUNT) return NULL;
  Levels rows = levels_of(indices) & ~levels_of(depth);
  Levels first = term->args[0]->uses & rows, second = term->args[1]->uses & rows;
  if (first == second) return NULL;
  const Expr *ragged = ragged_index(c->arena, depth);
  if (!ragged) ragged = ragged_index(c->arena, indices);
  if (ragged)
    return arena_printf(c->arena,
                        MISSED
                        "the range of '%s' is not the same for every result; give it a fixed "
                        "range, and mask an operand with `? :`",
                        ragged->name);
  if ((first & ~second) && (second & ~first)) return NULL;
  return arena_printf(c->arena,
                      MISSED "'%s' varies with every index of the result, so no tile of it is used "
                             "twice; they need each operand to lack an index that the other has",
                      operand_name(c->ir, term->args[!(first & ~second)]));
}

const char *note_on_no_product(Compilation *c, const Stage *stage, ExprList reductions) {
  const char *note = NULL;
  FOR_EACH (reduction, reductions)
    if (!note) note = note_on_reduction(c, stage, *reduction);
  return note;
}

static const char *note_on_factors(const Product *p, const Expr *term) {
  Arena *arena = p->c->arena;
  for (int i = 0; i < 2; i++) {
    const Expr *factor = term->args[i], *read = as_read(p->ir, factor);
    if (is_exact_in(factor, TYPE_F16) || is_exact_in(factor, TYPE_BF16)) continue;
    const char *format =
        read ? MISSED "they would round '%s', which is f32; store the operands as bf16 or f16, "
                      "write bf16(...) around each, or allow TF32 with --fast-math"
             : MISSED "they would round the f32 value computed from '%s'; write bf16(...) or "
                      "f16(...) around the whole of each operand";
    return arena_printf(arena, format, operand_name(p->ir, factor));
  }
  return MISSED "one operand is f16 and the other bf16; cast one to the other's type";
}

const char *note_on_operands(const Product *p) {
  const Expr *term = p->terms.items[0];
  if (p->reductions.items[0]->op != OP_SUM || term->op != OP_MULTIPLY)
    return MISSED "they work out only sums of products";
  if (term->type != TYPE_F32)
    return arena_printf(
        p->c->arena, MISSED "the sum is in %s; they take operands of bf16 or f16, and sum in f32",
        type_info[term->type].name);
  for (int i = 0; i < 2; i++) {
    Levels uses = term->args[i]->uses;
    if ((uses & levels_of(p->sides[LEFT].indices)) && (uses & levels_of(p->sides[RIGHT].indices)))
      return MISSED "the term has more than two factors; bracket them into two operands, and write "
                    "bf16(...) or f16(...) around each";
  }
  if (!target_has(&p->c->facts->target, HAS_MMA))
    return arena_printf(p->c->arena, MISSED "they need sm_80 or later, and this is for sm_%d",
                        p->c->facts->target.arch);
  if (p->c->facts->fast_math)
    return arena_printf(p->c->arena, MISSED "TF32 gains nothing with under %d rows or columns",
                        SHORTEST_TF32_SIDE);
  return note_on_factors(p, term);
}
