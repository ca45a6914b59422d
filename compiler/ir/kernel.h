// A checked kernel: its signature, and one tensor for each input and each statement.
#ifndef TKC_IR_KERNEL_H
#define TKC_IR_KERNEL_H

#include "compiler/ir/expr.h"

typedef enum {
  TENSOR_INPUT,   // an input or inout, as the caller gave it
  TENSOR_LET,     // `value` at each point of `indices`; only the elements that are read count
  TENSOR_DEFINED, // all of an output, an inout or a let that is written; `value` is cast to `type`
  TENSOR_UPDATED, // `previous`, combined with `value` at `subscripts` for each point of `indices`
  TENSOR_CARRIED, // at the start of a loop's pass: `previous` in the first, and `next` in the rest
  TENSOR_FINAL,   // after that loop: what `previous`, a carried tensor, would hold in one more pass
} TensorKind;

// A loop's body is a run of the kernel's tensors. It starts with one that is carried for each outer
// tensor that it writes, and the final ones follow it. The bounds hold no reduction, and read only
// tensors that were made for them.
typedef struct ForLoop ForLoop;
struct ForLoop {
  const ForLoop *outer; // or null
  int depth;            // how many loops are around it
  const char *name;     // of its index
  const Expr *low, *end;
  bool downward;
  const Expr *counter; // the index, which runs from `low` to below `end`, or the other way
  int first, after;    // the body's tensors, by number
  bool is_written_out; // by unroll_loops, or it takes the passes that such a one leaves over
};

typedef enum { UPDATE_ASSIGN, UPDATE_ADD, UPDATE_MAX, UPDATE_MIN } Update;

// Tensors never change: a write makes a new one with the same name and parameter.
typedef struct Tensor Tensor;
struct Tensor {
  TensorKind kind;
  int number; // its place in the kernel's list
  const char *name;
  Span span;     // of the parameter, or of the statement's target
  int parameter; // whose memory it ends up in, or -1 for a let
  Type type;     // as stored; a let's is a computed type, unless a call made it
  int rank;
  const Expr *const *shape; // i64 expressions of sizes; a let's may be negative, which is empty

  ExprList indices; // at levels 0, 1, ...; an update's ranges may use the indices before them
  const Expr *value;

  // For an update. With UPDATE_ADD, `value` has the type that the sum is kept in until it is cast
  // once to `type`; otherwise it is already cast to `type`.
  const Tensor *previous;
  Update update;
  const Expr *const *subscripts;
  const Expr *condition; // never null; the value and subscripts are evaluated only where it holds

  bool is_slice; // it assigns to all of each dimension that one of its indices subscripts

  const ForLoop *loop; // the innermost around it, or null
  const Tensor *next;  // of a carried one, whose `previous` is null if the loop defines it

  struct Buffer *buffer; // its memory, once it is specialised
};

typedef LIST(const Tensor *) TensorList;

typedef enum { ROLE_SCALAR, ROLE_INPUT, ROLE_INOUT, ROLE_OUTPUT } Role;

typedef struct {
  const char *name;
  Span span;
  Role role;
  Type type;
  int type_variable; // the one that it is declared with, or -1
  int rank;
  const Expr *const *shape;
  int axes;             // the dimension that is declared with `...`, or -1
  const Tensor *result; // what an inout or output holds at the end
} Parameter;

// What a derived size or a call needs of the sizes.
typedef struct {
  const Expr *found;
  const Expr *wanted; // null if `found` need only not be negative
  Span span;
  const char *what; // the words before the values in a message
} Requirement;

typedef struct {
  const char *name;
  const Source *source;
  Span span;                  // of the whole kernel
  LIST(Parameter) parameters; // in declared order, so outputs come last
  LIST(const char *) sizes;
  LIST(const char *) type_variables;
  LIST(const Tensor *) tensors; // each reads only those before it
  bool has_loops;
  LIST(Requirement) requirements;
  LIST(int) callees; // by their places in the file; one may be there twice
} Kernel;

// The loop that holds `tensor` and stands directly in `around`, or null. Null is the whole kernel.
static inline const ForLoop *loop_inside(const Tensor *tensor, const ForLoop *around) {
  const ForLoop *loop = tensor->loop;
  while (loop != around && loop->outer != around) loop = loop->outer;
  return loop == around ? NULL : loop;
}

// A variable of the generated code. Only lowering makes these.
typedef struct Local {
  const char *name; // as wanted; the printer replaces it with one that is safe
  const char *type; // as CUDA spells it
  Range range;      // of an integer's values
  bool wide;        // an i64 that is held as a long long rather than an int
  bool invented;    // its name gives way to the user's
  bool used;        // by a statement that stays
  bool may_hold_negation;
} Local;

static inline ExprList shape_of(const Tensor *tensor) {
  return (ExprList){(const Expr **)tensor->shape, tensor->rank, tensor->rank};
}

static inline const Expr *ir_read(Ir *ir, const Tensor *tensor, const Expr *const *subscripts) {
  return ir_node(ir, OP_READ, type_info[tensor->type].computed, (Payload){.tensor = tensor},
                 tensor->rank, subscripts);
}

#endif
