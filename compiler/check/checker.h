// What the parts of the checker share.
//
// After an error, the value at fault is FAULTY, and all that is made from it is FAULTY in silence.
// So one run finds many errors and none that merely follows from another.
#ifndef TKC_CHECK_CHECKER_H
#define TKC_CHECK_CHECKER_H

#include "compiler/check/check.h"
#include "compiler/check/table.h"
#include "compiler/ir/polynomial.h"
#include "runtime/base/text.h"

// An operand made of several has the last of their kinds, unless one is faulty.
typedef enum {
  OPERAND_FAULTY,
  OPERAND_LITERAL, // a constant of literals alone, in `value`
  OPERAND_SIZED,   // a constant that holds a size
  OPERAND_TYPED,
} OperandKind;

// A constant is a bool, an i64 or an f64 until it meets something that has a type.
typedef struct {
  OperandKind kind;
  Type type;
  Span span;
  union {
    Value value;
    const Expr *expr;
  };
} CheckedOperand;

#define FAULTY ((CheckedOperand){.kind = OPERAND_FAULTY})

typedef enum {
  BINDING_VALUE, // a scalar, a constant let, or a function's parameter or let
  BINDING_SIZE,
  BINDING_INDEX,
  BINDING_TENSOR,
  BINDING_TYPE,
  BINDING_FAULTY,  // its declaration had an error
  BINDING_MISSING, // it has been reported as unknown
} BindingKind;

typedef struct NameBinding NameBinding;

// The part of another tensor that a name stands for.
typedef struct {
  NameBinding *whole;
  ExprList leading; // the subscripts of a slice
  int dimension;    // of the name's own, the one that runs over `axes` in row-major order; or -1
  ExprList axes;
} Alias;

struct NameBinding {
  BindingKind kind;
  int calls; // open when it was declared; it is seen only among as many
  const Node *name;
  CheckedOperand operand; // of a value, size or index
  const Tensor *tensor;   // as it is now
  const Alias *alias;     // if not null, `tensor` only gives the type and the shape
  int type_variable;
  bool undefined;      // an output before its first statement, or the end of the loop with that
  const ForLoop *loop; // that it was declared in, or null
  NameBinding *hidden, *before;
};

typedef struct {
  enum { CALLEE_NONE, CALLEE_FUNCTION, CALLEE_CAST, CALLEE_OP, CALLEE_BUILTIN } kind;
  int number; // the function, Type, Op or built-in; or the format of a bit pattern
} Callee;

// A node whose children are being checked; their operands start at `base`.
typedef struct {
  const Node *node;
  int base;
  Callee callee;
} Frame;

typedef struct {
  Arena *arena;
  Ir *ir;
  const File *file;
  Diagnostics *diagnostics;
  int reports;          // errors so far, with those that were repeats
  bool quiet_functions; // their faults have been reported already
  bool past_limit;
  int loop_count;

  const KernelSyntax *syntax;
  Kernel *kernel;
  const Type *types;  // null for f32 throughout
  const Runs *runs;   // by parameter, or null
  bool guesses_types; // so a call may be given other types than these
  Type default_float;
  const KernelSyntax *without_pi;    // it has been seen to declare no `pi`
  bool in_shape;                     // where a new name declares a size
  bool lost_a_target;                // so an output that seems undefined may only be misspelt
  const Tensor *updating;            // until an update's read of it has drawn a warning
  const Expr *const *updated_places; // null until they are known
  const Node *target;                // of the statement that is being checked
  const ForLoop *loop;               // the innermost that is open, or null
  Table written_lets;                // by where their names start
  Polynomials polynomials;
  ExprMap required; // the kernel's requirements so far

  Table bindings; // by NameId
  NameBinding *innermost, *spare;
  const Expr *indices[MAX_LEVELS];
  const char *index_names[MAX_LEVELS]; // as written, since equal indices are one node
  int levels;

  LIST(Frame) frames;
  LIST(CheckedOperand) operands;
  LIST(const Node *) calls;        // of functions, outermost first
  LIST(const Node *) kernel_calls; // the same, of kernels
  int deepest_call;
  Table expansions; // of functions, by a hash of their arguments

  int operations, nodes_counted;
  int64_t steps;
} Checker;

#define FORMAT(checker, ...) arena_printf((checker)->arena, __VA_ARGS__)

static inline const char *name_of(const Checker *checker, const Node *node) {
  return node_name(checker->file, node);
}
static inline Type variable_type(const Checker *checker, int variable) {
  return checker->types ? checker->types[variable] : TYPE_F32;
}
static inline CheckedOperand typed(const Expr *expr) {
  return (CheckedOperand){OPERAND_TYPED, expr->type, .expr = expr};
}
static inline CheckedOperand real_literal(double value) {
  return (CheckedOperand){OPERAND_LITERAL, TYPE_F64, .value.real = value};
}
static inline CheckedOperand integer_literal(int64_t value) {
  return (CheckedOperand){OPERAND_LITERAL, TYPE_I64, .value.integer = value};
}

// report.c. Those that return an operand return FAULTY.
CheckedOperand report_error(Checker *checker, Diagnostic diagnostic);
CheckedOperand report_at(Checker *checker, Span span, const char *message, const char *hint);
CheckedOperand report_type(Checker *checker, Span span, const char *message, const char *hint);
_Noreturn void report_limit(Checker *checker, Span span, const char *what, int limit);
const Expr *count_operation(Checker *checker, const Expr *expr, Span span);
void count_steps(Checker *checker, int64_t steps, Span span);
Span name_span(const Checker *checker, const Node *node);
const char *count_phrase(Checker *checker, int count, const char *noun);
const char *size_text(Checker *checker, const Expr *size);

// suggest.c. Each gives a hint or null.
const char *suggest_value(Checker *checker, const Node *name);
const char *suggest_target(Checker *checker, const Node *name);
const char *suggest_function(Checker *checker, const Node *call);
const char *suggest_kernel(Checker *checker, const Node *call);
const char *suggest_type(Checker *checker, const char *name);
const char *suggest_reduction(Checker *checker, const Node *reduction);

// scope.c
NameBinding *find_binding(const Checker *checker, NameId name);
NameBinding *use_binding(Checker *checker, const Node *name); // reports one that is unknown
NameBinding *declare_name(Checker *checker, const Node *name, BindingKind kind);
void excuse_names(Checker *checker, const Node *node);
void leave_scope(Checker *checker, const NameBinding *innermost);

// types.c
Type common_type(const Checker *checker, const CheckedOperand *operands, int count, bool constant);
CheckedOperand settle_type(Checker *checker, CheckedOperand operand);
const Expr *convert_to(Checker *checker, CheckedOperand operand, Type type);
const char *type_phrase(Checker *checker, CheckedOperand operand);
bool require_bool(Checker *checker, CheckedOperand operand, const char *what);
const Expr *require_integer(Checker *checker, CheckedOperand operand, const char *what);
const Expr *require_word(Checker *checker, CheckedOperand operand, const char *what);
const Expr *require_size(Checker *checker, CheckedOperand operand, const char *what);

// operation.c
CheckedOperand operate(Checker *checker, Op op, const CheckedOperand *operands, Span span);
CheckedOperand operate_on(Checker *checker, Op op, CheckedOperand a, CheckedOperand b, Span span);
CheckedOperand choose_side(Checker *checker, CheckedOperand condition, CheckedOperand yes,
                           CheckedOperand no, Span span);
CheckedOperand raise_to(Checker *checker, CheckedOperand base, int64_t exponent, Span span);

// expression.c
CheckedOperand check_expression(Checker *checker, const Node *root);
bool check_rank(Checker *checker, const Node *read, const NameBinding *binding);

// call.c
bool is_builtin(Op op);
Op builtin_named(const char *name); // or OP_COUNT
Callee callee_named(const Checker *checker, const Node *call);
Callee find_callee(Checker *checker, const Node *call);
CheckedOperand check_call(Checker *checker, const Node *call, Callee callee,
                          const CheckedOperand *arguments);

// builtin.c
typedef struct {
  const char *name;
  int arity;
  bool takes_more;
} Builtin;
const Builtin *builtin_at(int number); // null after the last
CheckedOperand check_builtin(Checker *checker, const Node *call, int number,
                             const CheckedOperand *arguments);

// bits.c
bool is_pattern_name(const char *name);
int find_format(Checker *checker, const Node *node);
CheckedOperand check_pattern(Checker *checker, const Node *node, int format,
                             CheckedOperand argument);

// pi.c
bool means_pi(Checker *checker, const Node *name);

// function.c
CheckedOperand expand_function(Checker *checker, const Node *call, int function,
                               const CheckedOperand *arguments);

// binder.c. Each index takes the next level; one at fault is still declared, and gives false.
bool bind_index(Checker *checker, const Node *name, const Expr *low, const Expr *end);
bool check_binder(Checker *checker, const Node *binder, Span scope, bool of_let);

// A part that is at fault is null.
typedef struct {
  const Node *name;
  const Expr *low, *end;
  bool downward;
} LoopRange;

LoopRange check_loop_binder(Checker *checker, const Node *binder, Span scope);

// reduction.c
bool is_reduction_name(const char *name);
const char *reduction_name(int number); // null after the last
CheckedOperand check_reduction(Checker *checker, const Node *node);
// These run over the indices from level `outer` up.
CheckedOperand reduce_levels(Checker *checker, Op op, int outer, CheckedOperand term, Span span);
CheckedOperand mean_of(Checker *checker, int outer, CheckedOperand term, Span span);

// statistics.c
CheckedOperand log_sum_exp(Checker *checker, int outer, CheckedOperand term, Span span);
CheckedOperand variance(Checker *checker, int outer, CheckedOperand term, Span span);

// rank.c
CheckedOperand check_ranked(Checker *checker, const Node *node);

// signature.c
void check_parameters(Checker *checker);
NameBinding *declare_size(Checker *checker, const Node *name);
const Tensor *add_tensor(Checker *checker, Tensor tensor);

// requirement.c
const Expr *simplest_size(Checker *checker, const Expr *size);
void require_of_sizes(Checker *checker, Requirement requirement);

// alias.c. All reads and writes by name go through the first two.
const Expr *read_element(Checker *checker, NameBinding *binding, const Expr *const *places,
                         Span span);
void add_version(Checker *checker, NameBinding *target, Tensor version);
NameBinding *unaliased(NameBinding *binding);
const Expr *multiply_extents(Checker *checker, ExprList extents);
// A tensor that is not the kernel's, and only gives a name its type and shape.
const Tensor *stand_in(Checker *checker, const char *name, Span span, Type type, ExprList shape);
ExprList bind_whole_shape(Checker *checker, const Tensor *tensor); // gives the indices
// The shape of `joined` with `axes` in place of one dimension, and its element at such indices.
ExprList shape_with_axes(Checker *checker, const Tensor *joined, int dimension, ExprList axes);
const Expr *read_joined(Checker *checker, const Tensor *joined, int dimension, ExprList axes,
                        ExprList indices, Span span);

// runs.c
void check_statements_in_runs(Checker *checker, const Runs *runs);

// kernel_call.c
bool calls_kernel(Checker *checker, const StatementSyntax *statement);
void check_kernel_call(Checker *checker, const StatementSyntax *statement);

// pick.c
CheckedOperand check_pick(Checker *checker, const Node *pick, const CheckedOperand *operands);
void check_table_let(Checker *checker, const StatementSyntax *statement);

// statement.c
void check_statements(Checker *checker);
void check_block(Checker *checker, const StatementSyntax *first);
bool is_writable(const Checker *checker, const NameBinding *binding);
void report_unwritable(Checker *checker, const Node *target, const NameBinding *binding);
NameBinding *find_writable(Checker *checker, const Node *target); // null if it is at fault
bool may_store(Checker *checker, CheckedOperand value, const Tensor *target);
// The tensor that follows `old` at this statement, with what all kinds have in common.
Tensor next_version(Checker *checker, const Tensor *old, TensorKind kind, Span span);
// Defines `target`, or the slice of it at those of `fixed` that are not null. The indices that are
// bound run over the other dimensions, and `value` is cast to its type. `fixed` may be null.
void write_tensor(Checker *checker, NameBinding *target, const Expr *const *fixed,
                  const Expr *value, Span span);

// loop.c
void check_loop(Checker *checker, const StatementSyntax *statement);
void find_written_lets(Checker *checker, const StatementSyntax *statements);
bool is_written_let(const Checker *checker, const Node *name);
// Whether this write may be the first to an output. It reports one that may not.
bool may_define(Checker *checker, NameBinding *output, const Expr *const *fixed, Span span);
void report_undefined(Checker *checker, const Node *read, const NameBinding *output);
// Null unless the read looks like a step of a recurrence that has no loop.
const char *recurrence_hint(Checker *checker, const Node *read);

#endif
