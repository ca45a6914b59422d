#include "compiler/stage/limit.h"

#include "compiler/stage/passes.h"
#include "runtime/plan.h"

#include <math.h>

enum { LARGE_SIZE = 1 << 20, SMALL_SIZE = 64, TIMES_THE_ARGUMENTS = 4 };

typedef struct {
  const Facts *facts;
  ExprList own; // the nodes of the tensor's shape
} Guess;

static const Expr *guess_size(Rewrite *self, const Expr *expr) {
  const Guess *guess = self->context;
  if (expr->op == OP_GIVEN) return rewrite(self, expr->as.given->formula);
  if (expr->op != OP_SIZE) return NULL;
  Quantity size = guess->facts->sizes[expr->as.number];
  if (size.known) return ir_integer(self->ir, size.value);
  if (size.bounds.high < LARGEST_RUN_TIME_SIZE) return ir_integer(self->ir, size.bounds.high);
  bool is_own = false;
  FOR_EACH (node, guess->own)
    is_own |= (*node)->op == OP_SIZE && (*node)->as.number == expr->as.number;
  return ir_integer(self->ir, is_own ? LARGE_SIZE : SMALL_SIZE);
}

static double bytes_of(Rewrite *guessing, Type type, const Expr *const *shape, int rank) {
  double bytes = type_info[type].bytes;
  for (int i = 0; i < rank; i++)
    bytes *=
        fmax((double)rewrite(guessing, most_in_any_pass(guessing->ir, shape[i]))->range.high, 0);
  return bytes;
}

// A let that is updated has to be stored, so it is part of the problem's size as an argument is.
static double largest_updated_let(const Kernel *kernel, Rewrite *guessing) {
  double largest = 0;
  FOR_EACH (each, kernel->tensors) {
    const Tensor *let = *each;
    if (let->parameter < 0 && let->previous && !let->previous->loop)
      largest = fmax(largest, bytes_of(guessing, let->type, let->shape, let->rank));
  }
  return largest;
}

bool fits_scratch(const Compilation *c, const Tensor *tensor) {
  Guess guess = {c->facts, walk_all(c->arena, tensor->shape, tensor->rank, NULL, NULL)};
  Rewrite guessing = {c->ir, &guess, guess_size, .done.arena = c->arena};
  double excess = bytes_of(&guessing, tensor->type, tensor->shape, tensor->rank) -
                  (double)c->facts->free_scratch_bytes;
  FOR_EACH (parameter, c->kernel->parameters)
    if (excess > 0)
      excess -= TIMES_THE_ARGUMENTS *
                bytes_of(&guessing, parameter->type, parameter->shape, parameter->rank);
  return excess <= 0 || excess <= TIMES_THE_ARGUMENTS * largest_updated_let(c->kernel, &guessing);
}
