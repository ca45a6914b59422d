// What the passes of a derivation share.
#ifndef TKC_GRADIENT_DERIVATION_H
#define TKC_GRADIENT_DERIVATION_H

#include "compiler/gradient/algebra.h"
#include "compiler/gradient/gradient.h"
#include "compiler/gradient/idiom.h"
#include "compiler/gradient/names.h"
#include "compiler/gradient/transpose.h"
#include "runtime/base/text.h"

// What a value has somewhere in it, or in the lets that it reads.
enum {
  HAS_REDUCTION = 1,
  HAS_UNPROVEN_READ = 2, // so it may be evaluated only where the kernel evaluates it
  HAS_SINGULARITY = 4,   // it or its derivative may be infinite or NaN, for finite inputs
};

// A tensor is `exp(rate * u)` times something that does not depend on `u`. So the gradient of `u`
// is `rate` times the tensor times its gradient, by Euler's theorem on homogeneous functions.
typedef struct {
  const Expr *source; // the read of `u`, or of `exp(u)` if `is_scale`
  const Expr *rate;
  bool is_scale;
} Homogeneity;

// Every tensor that a pass makes is one of these.
typedef struct {
  Tensor is;
  bool is_invented; // the user's source has no such name
  bool is_gradient; // it is that of the forward kernel's parameter `is.parameter`
  int traits;       // HAS_...
  bool is_reduced;  // each element takes a reduction of its own

  // The rest are for the tensors that are differentiated.
  bool is_active;      // it depends on an input whose gradient is wanted
  bool is_shift;       // no output depends on it, as none does on a softmax's maximum
  bool is_bypassed;    // it takes its gradient by homogeneities, and not from its readers
  bool is_wholly_read; // so all of it can be worked out, whatever it reads
  bool is_read_in_ranges;
  bool is_sensitive;    // to rounding
  bool ends_history;    // its gradient does not pass to the version before it; see loop.c
  bool is_written_once; // it is a gradient that a loop writes, a slice in each pass, over zeros
  bool must_be_saved;
  bool is_compared; // for equality with its terms, so both must come from one kernel
  LIST(Homogeneity) homogeneities;
  Adjoint adjoint;

  const Expr *stand_in;   // what the backward kernel uses in its place, or null
  const Expr *saved_form; // what the forward kernel must save for it, if not its own value
  bool is_displaced;      // the backward kernel needs another value, and there is no saved form
} Variable;

static inline Variable *variable_of(const Tensor *tensor) { return (Variable *)tensor; }

typedef struct Derivation Derivation;

// A kernel that is being written, by copying the statements of another or by making new ones.
typedef struct {
  Derivation *d;
  Kernel *kernel;
  ExprList images;    // by tensor number: what a read of it becomes, in its axes. Null leaves it.
  ExprMap to_name;    // nodes of the statements being copied that become lets
  ExprMap lets;       // by value, so that none is made twice
  bool tidies;        // it drops factors of 1 and the like
  bool names_results; // a definition's whole value may become a let too
  const Expr *root;   // of the statement being copied, if that may not

  const ForLoop *loop; // that its next statement stands in, or null
  // Only while it moves a loop's body: by their old indices, the new loops and the new indices.
  ExprMap loops, counters;
} Writer;

struct Derivation {
  Arena *arena;
  Ir *ir;
  const GradientRequest *request;
  int tensor_count;
  ExprMap traits, activity;
  const Expr *rules[OP_COUNT][2][3]; // for f32 and f64, and each operand

  const Expr *activation_rules[SOFTPLUS + 1][2];

  Writer forward;  // the kernel in normal form, and the further values that its gradient needs
  Writer backward; // statements that read those, and the outputs' gradients
  Variable **parameters; // the inputs' tensors, and one of rank 0 for each scalar
};

static inline Variable *variable_read_by(const Derivation *d, const Expr *read_or_scalar) {
  return read_or_scalar->op == OP_SCALAR ? d->parameters[read_or_scalar->as.number]
                                         : variable_of(read_or_scalar->as.tensor);
}

// writer.c
Writer start_writing(Derivation *d, const Kernel *signature);
Variable *new_variable(Derivation *d, Tensor tensor);
Variable *write_statement(Writer *to, Tensor tensor); // an invented one
Variable *write_let(Writer *to, const char *name, const Tensor *like, const Expr *value);
Variable *write_definition(Writer *to, const char *name, const Tensor *like, const Expr *value);
Variable *write_carried(Writer *to, const Tensor *previous);
Variable *write_final(Writer *to, Variable *carried, const Tensor *next);
Variable *write_update(Writer *to, const Tensor *previous, Update update, Scatter terms);
Variable *copy_statement(Writer *to, const Tensor *tensor);
Variable *copy_as_let(Writer *to, const Tensor *tensor); // even if it is a version of an output
const Expr *copy_expression(Writer *to, const Expr *expr);
void set_image(Writer *to, const Tensor *tensor, const Expr *image);
// The read of a let with this value. A value whose indices no let can have comes back as it is.
const Expr *named(Writer *to, const Expr *value, const char *name);
// A writer that adds to the open loop of `into` what it copies from the body of `loop`.
Writer start_moving(const Writer *into, const ForLoop *loop, const Expr *counter);
const Tensor *next_in_copy(Writer *to, const Tensor *carried);
const ForLoop *new_loop(Ir *ir, const ForLoop *outer, const char *name, const Expr *low,
                        const Expr *end, bool downward);
// Follows the results to their copies, and drops the statements that they do not need.
Kernel *finish_writing(Writer *to);
// The tensors that a statement reads or updates, once for each different read.
TensorList tensors_used_by(Arena *arena, const Tensor *tensor);

// traits.c
int traits_of(Derivation *d, const Expr *expr);
void find_traits(Derivation *d, Variable *variable);
bool is_active(Derivation *d, const Expr *expr);
void find_activity(Derivation *d);

// sensitivity.c
void find_sensitive_tensors(Derivation *d);

// normal.c
void write_normal_form(Derivation *d);

// homogeneity.c
void find_shifts(Derivation *d);
void find_homogeneities(Derivation *d);
void normalise_totals(Derivation *d);

// rules.c: the gradient of an operand, from that of the node, whose value is `result`. Null for 0.
bool has_rule(Op op);
const Expr *apply_rule(Derivation *d, const Expr *node, int operand, const Expr *gradient,
                       const Expr *result);

const Expr *apply_activation_rule(Derivation *d, Activation activation, const Expr *gradient);

// reverse.c: takes `flow` back through `root`, into the adjoints of what it reads. `owner`, unless
// null, is the tensor whose elements are `root`.
void differentiate(Derivation *d, const Expr *root, ExprList scope, Flow flow,
                   const Variable *owner);
// If `sum` is a sum of products, its gradient is an operand of two more. So it is rounded like the
// other operands, and a guard that differs for each element of a tile, as a ReLU's does, becomes a
// 0.
Flow as_operand(Derivation *d, const Expr *sum, Flow flow);
void flow_into_read(Derivation *d, const Expr *read, ExprList scope, Flow flow);

// adjoint.c
void write_adjoints(Derivation *d);
void back_through_statements(Derivation *d, int first, int end); // of the forward kernel
bool has_gradient(const Variable *variable);
// These two write the statements of what has flowed into a tensor, and give their result.
Flow settled_flow(Derivation *d, Variable *variable);
const Tensor *dense_adjoint(Derivation *d, const Variable *variable);
void add_dense_gradient(Derivation *d, Variable *variable, const Tensor *gradient);

// save.c
double likely_value(Derivation *d, const Expr *extent);
typedef struct {
  Kernel *forward, *backward;
} KernelPair;
KernelPair split_at_saved_values(Derivation *d, TakenNames *names);

// tidy.c
Kernel *tidied_forward(Derivation *d, const Kernel *kernel);
Kernel *tidied_backward(Derivation *d, const Kernel *kernel);

// gradient.c
Parameter new_parameter(const char *name, Role role, Type type, int rank, const Expr *const *shape,
                        const Tensor *result);
_Noreturn void refuse_gradient(Derivation *d, Span span, const char *why);

#endif
