// Expressions are an interned DAG: equal expressions are one pointer.
//
// An index is a level and a range, so a node means the same wherever it stands, and what is known
// of it is worked out once. A reduction binds one index, whose level is above that of every other
// index that the reduction needs. Outside reductions, walks treat an index as a leaf.
#ifndef TKC_IR_EXPR_H
#define TKC_IR_EXPR_H

#include "compiler/ir/value.h"
#include "grammar/source.h"

enum { MAX_RANK = 16, MAX_LEVELS = 64 };

typedef uint64_t Levels; // a set of index levels

// Both ends are included.
typedef struct {
  int64_t low, high;
} Range;

// An i64 that a launch is given.
typedef struct {
  const char *name;
  Range range;
  int zeros;                  // it is a multiple of 2^zeros
  const struct Expr *formula; // in the sizes; null for the number of a loop's pass
  const struct Expr *below;   // how many passes a loop of the user's has, if it has any; or null
  int depth;                  // of the loop, among those around it
} Given;

typedef union {
  Value value;
  int number;
  struct {
    int number;
    bool is_bounded;
  } size;
  Type target;
  int format;
  const struct Expr *constants;
  struct {
    bool approximate; // a float operation takes a faster, slightly less accurate form
    bool absolute;    // that form keeps the absolute error small, and not the relative one
    bool decisive;    // its last bit may decide a branch or an integer, so no schedule may do that
  };
  bool is_rare; // of a choice: its first side is worked out only where it is chosen
  const struct Tensor *tensor;
  struct {
    int parameter;
    int16_t dimension, zeros; // it is a multiple of 2^zeros
  } stride;
  const Given *given;
  const struct ForLoop *loop;
  const struct Local *local;
  const char *function;
  uint64_t bits; // zero this before setting a narrower member
} Payload;

typedef struct Expr Expr;
struct Expr {
  Op op;
  Type type; // a computed type
  int count;
  Payload as;

  // These follow from the above.
  int id;          // counts up from 0, so operands have smaller ones
  uint8_t zeros;   // an integer is a multiple of 2^zeros
  uint8_t nesting; // reductions on the longest path down from here, up to 255
  bool has_rank;   // a ranked reduction is here or below
  Range range;     // of an integer or bool
  Levels uses;     // indices that the value depends on
  Levels needs;    // those, and the indices that their ranges depend on

  const Expr *simplest; // null until the simplifier has seen it
  double guess;         // of an extent that is left to run time; 0 until one is made

  // Hints for people, which take no part in equality: the first one given stays.
  const char *name;
  Span span;

  const Expr *args[];
};

typedef LIST(const Expr *) ExprList;

// These share the list's items. An empty list's may be null, and C forbids even null + 0.
static inline ExprList list_slice(ExprList list, int first, int end) {
  return (ExprList){first ? list.items + first : list.items, end - first, end - first};
}
static inline ExprList list_tail(ExprList list, int count) {
  return list_slice(list, list.count - count, list.count);
}

typedef struct {
  int source;
  double length;
} RaggedLength; // see stage/ragged.h

// Holds the nodes of one compilation. Start one as `Ir ir = {.arena = arena}`.
typedef struct {
  Arena *arena;
  const Expr **table;
  int count, capacity;
  LIST(RaggedLength) ragged;
  int64_t effort; // nodes that have been built or judged, as a clock that is the same in every run
} Ir;

// Constructors intern, and never simplify.
const Expr *ir_node(Ir *ir, Op op, Type type, Payload as, int count, const Expr *const *args);
const Expr *ir_constant(Ir *ir, Type type, Value value);
const Expr *ir_integer(Ir *ir, int64_t value); // an i64
const Expr *ir_real(Ir *ir, Type type, double value);
const Expr *ir_bool(Ir *ir, bool value);
const Expr *ir_leaf(Ir *ir, Op op, Type type, int number); // a size or a scalar
const Expr *ir_given(Ir *ir, Given given);                 // a new one at each call
// A size with all that is known of it. In one Ir, that is the same each time.
const Expr *ir_bounded_size(Ir *ir, int number, Range bounds, int zeros);
const Expr *ir_index(Ir *ir, int level, const Expr *low, const Expr *end, const char *name);
const Expr *ir_cast(Ir *ir, Type target, const Expr *value);

// Any operation with no payload, a reduction too; the op's row says how many operands follow.
const Expr *ir_op(Ir *ir, Op op, ...);
Type ir_result_type(Op op, const Expr *const *args);

const Expr *ir_name(const Expr *expr, const char *name);
const Expr *ir_locate(const Expr *expr, Span span);

static inline bool is_reduction(const Expr *expr) {
  return op_info[expr->op].form == FORM_REDUCTION;
}
static inline bool is_ranked(const Expr *expr) { return is_reduction(expr) && expr->count == 3; }
static inline bool is_constant(const Expr *expr) { return expr->op == OP_CONSTANT; }
static inline bool is_integer(const Expr *expr, int64_t value) {
  return is_constant(expr) && !type_is_float(expr->type) && expr->as.value.integer == value;
}
static inline bool is_real(const Expr *expr, double value) {
  return is_constant(expr) && type_is_float(expr->type) && expr->as.value.real == value;
}
static inline Levels level_bit(int level) { return (Levels)1 << level; }
static inline Levels levels_of(ExprList indices) {
  Levels levels = 0;
  FOR_EACH (index, indices) levels |= (*index)->uses;
  return levels;
}
static inline int levels_above(Levels levels) { return levels ? 64 - __builtin_clzll(levels) : 0; }
static inline const Expr *index_low(const Expr *index) { return index->args[0]; }
static inline const Expr *index_end(const Expr *index) { return index->args[1]; }
static inline const Expr *reduction_index(const Expr *reduction) { return reduction->args[0]; }
static inline const Expr *reduction_body(const Expr *reduction) { return reduction->args[1]; }
static inline const Expr *rank_of(const Expr *ranked) { return ranked->args[2]; }

// The indices that choose a reduction's terms: all that it uses, but for those of its rank.
static inline Levels ordered_levels(const Expr *reduction) {
  const Expr *index = reduction_index(reduction);
  return (reduction_body(reduction)->uses & ~index->uses) | index_low(index)->uses |
         index_end(index)->uses;
}

#endif
