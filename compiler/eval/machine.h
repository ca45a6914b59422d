// What the parts of the evaluator share.
//
// Each tensor has its own copy of its expressions, as steps that hold their last value. A step is
// worked out only when another demands it, which is what makes bounds errors exact. Tensors read
// only earlier ones, so no step is ever waiting twice, and the waiting ones form a linked stack.
#ifndef TKC_EVAL_MACHINE_H
#define TKC_EVAL_MACHINE_H

#include "compiler/eval/eval.h"
#include "compiler/eval/memo.h"
#include "compiler/ir/walk.h"

typedef struct EvalStep EvalStep;
typedef struct EvalStore EvalStore;

typedef struct {
  uint64_t key;
  int64_t place;
  Value value;
} SortedTerm;

// A reduction in progress.
typedef struct {
  EvalStep *index;
  int64_t end;
  Value best;  // so far, for argmax and argmin
  Value outer; // the index's value and stamp from before, put back at the end
  uint64_t outer_stamp;
  EvalStep **keys; // the indices that it uses, if it has a memo
  Memo memo;

  // The rows of a rank, each after an entry whose place is its length. The memo gives those
  // entries.
  LIST(SortedTerm) sorted;
  int row; // the entry of the latest
} EvalLoop;

// An index takes a new stamp whenever it or an outer one is set. So a value is good for as long as
// the innermost index that it uses has the stamp that it was worked out under.
struct EvalStep {
  Value value;
  uint64_t stamp;
  const uint64_t *clock; // that index's stamp; an index or a constant points to its own
  Op op;
  int count, phase;
  const Expr *expr;
  EvalStep *waiting; // the step that demanded this one
  union {
    EvalStore *store; // of a read
    EvalLoop *loop;   // of a reduction
  };
  EvalStep *args[]; // of a reduction: the two bounds, the body and any rank
};

// A tensor: in memory, or worked out an element at a time from `value`.
struct EvalStore {
  const Tensor *tensor;
  int64_t *shape; // with 0 for a negative dimension
  bool lazy;
  char *data;
  int64_t *strides; // in bytes
  Memo memo;        // of a lazy one

  EvalStep **indices, **lows, **ends; // one for each of the tensor's indices
  EvalStep *value, *condition, **subscripts;
  LIST(EvalStore *) sources; // those that it reads
  LIST(Memo *) memos;        // its own and its reductions'
};

typedef struct {
  Arena *arena;
  const Kernel *kernel;
  const int64_t *sizes;
  const HostArgument *arguments;
  Interrupt interrupt;
  uint64_t dither;         // a seed for dither_rounding, or 0
  ExprMap loose_products;  // those whose two operands a device may round to bf16
  EvalStore *stores;       // by tensor number
  ExprMap constants;       // steps that all tensors share
  ExprMap counters;        // the loops' indices
  uint64_t time, for_ever; // the second lasts until a loop starts its next pass
  int64_t memo_budget;
} Machine;

// steps.c
void prepare_store(Machine *machine, EvalStore *store);

typedef struct {
  EvalStep *counter, *low, *end;
} Bounds;

// Call it before the body's stores are prepared. What the bounds read is a source of `first`.
Bounds prepare_loop(Machine *machine, const ForLoop *loop, EvalStore *first);

// Drops what a store in a loop has worked out at some index, in an earlier pass.
void forget_values(EvalStore *store);

// dither.c
void find_loose_products(Machine *machine);
void dither_rounding(const Machine *machine, EvalStep *step);

// demand.c
Value demand(Machine *machine, EvalStep *step);
Value element_at(Machine *machine, EvalStore *store, const int64_t *place);
Value define_element(Machine *machine, EvalStore *store, const int64_t *place);
_Noreturn void fail_outside(Machine *machine, const EvalStore *store, const int64_t *place,
                            Span span, const char *access);
void stop_if_interrupted(Machine *machine);

// For a reduction's step. Its loop remembers `result` by the indices around it, if it has a memo.
bool recall_loop(const EvalLoop *loop, Value *result);
void enter_loop(Machine *machine, EvalStep *step);
void leave_loop(Machine *machine, EvalLoop *loop, Value result);
EvalStep *advance_rank(Machine *machine, EvalStep *step); // in rank.c

static inline bool is_ready(const EvalStep *step) { return step->stamp == *step->clock; }

// Every loop and every read of a lazy tensor sets an index, so no long work avoids the question.
static inline void set_index(Machine *machine, EvalStep *index, int64_t value) {
  enum { TICKS_PER_QUESTION = 1 << 16 };
  index->value.integer = value;
  index->stamp = ++machine->time;
  if (machine->time % TICKS_PER_QUESTION == 0) stop_if_interrupted(machine);
}

static inline bool is_inside(const EvalStore *store, const int64_t *place) {
  for (int i = 0; i < store->tensor->rank; i++)
    if ((uint64_t)place[i] >= (uint64_t)store->shape[i]) return false;
  return true;
}

static inline char *element_address(const EvalStore *store, const int64_t *place) {
  int64_t offset = 0;
  for (int i = 0; i < store->tensor->rank; i++) offset += place[i] * store->strides[i];
  return store->data + offset;
}

#endif
