// A product of unknowns is known by the sum of their 64-bit hashes, so a term has one size however
// many factors it has, and multiplying two is an addition.
#include "compiler/ir/polynomial.h"

#include <stdlib.h>
#include <string.h>

// Terms are counted once like ones are collected; this bounds the work before that.
enum { MOST_TERMS_MADE = 1 << 22 };

typedef struct {
  uint64_t unknowns, factor;
} PolynomialTerm;

typedef struct {
  SizeVerdict verdict;
  int count;
  PolynomialTerm terms[]; // ordered by their unknowns, with no factor 0
} Polynomial;

static const Polynomial other_operation = {.verdict = SIZE_OTHER_OPERATION};
static const Polynomial too_many_terms = {.verdict = SIZE_TOO_MANY_TERMS};

// Whether a size expression may hold this node.
static bool is_size_operation(const Expr *expr) {
  Op op = expr->op;
  return expr->type == TYPE_I64 && (op == OP_CONSTANT || op == OP_SIZE || op == OP_MIN ||
                                    op == OP_MAX || op_info[op].form == FORM_ARITHMETIC);
}

static uint64_t scramble(uint64_t bits) {
  for (int round = 0; round < 3; round++) bits = ((bits ^ bits >> 31) + 1) * 0x9e3779b97f4a7c15U;
  return bits ^ bits >> 31;
}

static uint64_t hash_of(const Polynomial *polynomial) {
  uint64_t hash = 0;
  for (int i = 0; i < polynomial->count; i++)
    hash = scramble(scramble(hash + polynomial->terms[i].unknowns) + polynomial->terms[i].factor);
  return hash;
}

static Polynomial *with_room(Polynomials *all, int terms) {
  all->terms_made += terms;
  return arena_alloc(all->known.arena, sizeof(Polynomial) + sizeof(PolynomialTerm) * (size_t)terms);
}

static const Polynomial *one_term(Polynomials *all, uint64_t unknowns, uint64_t factor) {
  Polynomial *polynomial = with_room(all, 1);
  polynomial->terms[0] = (PolynomialTerm){unknowns, factor};
  polynomial->count = factor != 0;
  return polynomial;
}

static int by_unknowns(const void *left, const void *right) {
  const PolynomialTerm *a = left, *b = right;
  return (a->unknowns > b->unknowns) - (a->unknowns < b->unknowns);
}

static const Polynomial *collect(Polynomial *polynomial) {
  PolynomialTerm *terms = polynomial->terms;
  qsort(terms, (size_t)polynomial->count, sizeof *terms, by_unknowns);
  int kept = 0;
  for (int i = 0; i < polynomial->count;) {
    PolynomialTerm sum = {terms[i].unknowns, 0};
    while (i < polynomial->count && terms[i].unknowns == sum.unknowns)
      sum.factor += terms[i++].factor;
    if (sum.factor) terms[kept++] = sum;
  }
  polynomial->count = kept;
  return kept > MAX_SIZE_TERMS ? &too_many_terms : polynomial;
}

static const Polynomial *add(Polynomials *all, const Polynomial *a, const Polynomial *b, int sign) {
  Polynomial *sum = with_room(all, a->count + b->count);
  for (int i = 0; i < a->count; i++) sum->terms[sum->count++] = a->terms[i];
  for (int i = 0; i < b->count; i++)
    sum->terms[sum->count++] =
        (PolynomialTerm){b->terms[i].unknowns, b->terms[i].factor * (uint64_t)sign};
  return collect(sum);
}

static const Polynomial *multiply(Polynomials *all, const Polynomial *a, const Polynomial *b) {
  Polynomial *product = with_room(all, a->count * b->count);
  for (const PolynomialTerm *x = a->terms; x < a->terms + a->count; x++)
    for (const PolynomialTerm *y = b->terms; y < b->terms + b->count; y++)
      product->terms[product->count++] =
          (PolynomialTerm){x->unknowns + y->unknowns, x->factor * y->factor};
  return collect(product);
}

static bool is_number(const Polynomial *a) {
  return !a->count || (a->count == 1 && !a->terms[0].unknowns);
}

static Value number_of(const Polynomial *a) {
  return (Value){.integer = a->count ? (int64_t)a->terms[0].factor : 0};
}

static const Polynomial *expand(Polynomials *all, const Expr *expr) {
  if (!is_size_operation(expr)) return &other_operation;
  if (expr->op == OP_CONSTANT) return one_term(all, 0, (uint64_t)expr->as.value.integer);
  if (expr->op == OP_SIZE) return one_term(all, scramble((uint64_t)expr->as.number), 1);
  const Polynomial *a = map_get(&all->known, expr->args[0]);
  const Polynomial *b = map_get(&all->known, expr->args[expr->count - 1]);
  if (a->verdict || b->verdict) return a->verdict ? a : b;
  if (all->terms_made > MOST_TERMS_MADE) return &too_many_terms;
  if (is_number(a) && is_number(b))
    return one_term(
        all, 0,
        (uint64_t)value_apply(expr->op, TYPE_I64, (Value[]){number_of(a), number_of(b)}).integer);
  switch (expr->op) {
  case OP_NEGATE: return add(all, one_term(all, 0, 0), a, -1);
  case OP_ADD: return add(all, a, b, 1);
  case OP_SUBTRACT: return add(all, a, b, -1);
  case OP_MULTIPLY: return multiply(all, a, b);
  case OP_MIN:
  case OP_MAX: return one_term(all, scramble(scramble(hash_of(a) + hash_of(b)) + expr->op), 1);
  default: return one_term(all, scramble(scramble(hash_of(a) + expr->op) + hash_of(b)), 1);
  }
}

static bool needs_operands(const Expr *expr, const void *known) {
  return is_size_operation(expr) && !map_get(known, expr);
}

static const Polynomial *polynomial_of(Polynomials *all, const Expr *expr) {
  if (!map_get(&all->known, expr)) {
    ExprList order = walk_all(all->known.arena, &expr, 1, needs_operands, &all->known);
    FOR_EACH (node, order)
      if (!map_get(&all->known, *node)) map_put(&all->known, *node, expand(all, *node));
  }
  return map_get(&all->known, expr);
}

SizeVerdict judge_size(Polynomials *all, const Expr *expr) {
  if (!expr->count && is_size_operation(expr)) return SIZE_VALID;
  return polynomial_of(all, expr)->verdict;
}

bool sizes_equal(Polynomials *all, const Expr *a, const Expr *b) {
  if (a == b) return true;
  const Polynomial *x = polynomial_of(all, a), *y = polynomial_of(all, b);
  return x->count == y->count &&
         memcmp(x->terms, y->terms, sizeof(PolynomialTerm) * (size_t)x->count) == 0;
}
