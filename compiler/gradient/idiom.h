// Finds again what the checker has written out, and what the planner will look for.
#ifndef TKC_GRADIENT_IDIOM_H
#define TKC_GRADIENT_IDIOM_H

#include "compiler/ir/kernel.h"

// A reduction over several binders, which is one node for each.
typedef struct {
  ExprList indices;
  const Expr *term;
} ReductionNest;

ReductionNest nest_of(Arena *arena, const Expr *reduction);

// Whether every subscript of the read is inside its tensor.
const Expr *stays_inside(Ir *ir, const Expr *read);

bool is_pad(Ir *ir, const Expr *expr);
bool is_mean(Ir *ir, const Expr *expr);
bool is_clamp(const Expr *expr);
static inline bool is_square(const Expr *expr) {
  return expr->op == OP_MULTIPLY && expr->args[0] == expr->args[1];
}

// An activation that the checker has written out.
typedef struct {
  enum { NO_ACTIVATION, SILU, GELU, GELU_TANH, SOFTPLUS } kind;
  const char *name;
  const Expr *argument;
} Activation;

Activation activation_of(Ir *ir, const Expr *expr);

// The elements of a table, even one that has been simplified, and its subscript. None otherwise.
ExprList elements_of_table(Arena *arena, const Expr *expr, const Expr **subscript);

// The value without the casts between floats around it.
const Expr *without_rounding(const Expr *value);

// The 16-bit type that holds the value exactly, or TYPE_COUNT.
Type half_type_of(const Expr *value);

// Whether it is a sum of exponentials, or a let of one, as a softmax's total is.
bool is_positive(const Expr *value);

// Whether it compares such a value with 0, as a softmax does that allows for empty rows.
bool is_test_of_a_total(const Expr *expr);

// A sum of products of two operands, each with an index that the other lacks.
typedef struct {
  bool is_one;
  bool is_batched; // the operands share an index that is not summed
  Type half;       // that holds both operands exactly, or TYPE_COUNT
  Type narrow;     // that holds just one of them, or TYPE_COUNT
  Levels sides[2]; // the indices of each
} Contraction;

Contraction contraction_of(Arena *arena, const Expr *expr);

#endif
