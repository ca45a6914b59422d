#include "compiler/transform/unroll_loops.h"

#include "compiler/ir/range.h"
#include "compiler/ir/roots.h"
#include "compiler/transform/copy.h"

enum { MOST_UNROLLED_NODES = 1200 };

typedef struct {
  Copier to;
  int copies;
  ExprList wanted; // the old loops' counters
  bool has_unrolled;
} Unroller;

static int count_carried(const Kernel *kernel, const ForLoop *loop) {
  int count = 0;
  const Tensor *const *body = kernel->tensors.items + loop->first;
  while (loop->first + count < loop->after && body[count]->next && body[count]->loop == loop)
    count++;
  return count;
}

static void copy_block(Unroller *unroller, const ForLoop *around, int first);

// A loop from `low` to `end`. Given the old index's `start`, its body is several passes. The
// versions of the old carried tensors are their first values before it, and the final ones after.
static ForLoop *add_loop(Unroller *unroller, const ForLoop *old, const Expr *low, const Expr *end,
                         const Expr *start) {
  Copier *copier = &unroller->to;
  Ir *ir = copier->ir;
  ForLoop *loop = NEW(ir->arena, ForLoop);
  *loop = (ForLoop){copier->loop,
                    old->depth,
                    old->name,
                    low,
                    end,
                    old->downward && !start,
                    .first = copier->kernel->tensors.count};
  loop->counter = ir_node(ir, OP_COUNTER, TYPE_I64, (Payload){.loop = loop}, 0, NULL);
  copier->loop = loop;
  int count = count_carried(copier->old, old);
  const Tensor *const *olds = copier->old->tensors.items + old->first;
  Tensor **carried = NEW_ARRAY(ir->arena, Tensor *, count);
  for (int i = 0; i < count; i++)
    carried[i] = copy_version(copier, olds[i], version_of(copier, olds[i]));
  for (int copy = 0; copy < (start ? unroller->copies : 1); copy++) {
    const Expr *counter = loop->counter;
    if (start) {
      counter = ir_op(ir, OP_MULTIPLY, counter, ir_integer(ir, unroller->copies));
      counter = ir_op(ir, OP_ADD, counter, ir_integer(ir, copy));
      counter = ir_op(ir, old->downward ? OP_SUBTRACT : OP_ADD, start, counter);
    }
    map_put(&copier->counters, old->counter, counter);
    copy_block(unroller, old, old->first + count);
    for (int i = 0; i < count; i++)
      copier->versions[olds[i]->number] = carried[i]->next = version_of(copier, olds[i]->next);
  }
  loop->after = copier->kernel->tensors.count;
  copier->loop = loop->outer;
  for (int i = 0; i < count; i++) {
    Tensor *final = copy_version(copier, olds[i], carried[i]);
    final->kind = TENSOR_FINAL;
    final->next = NULL;
  }
  return loop;
}

static bool can_unroll(const Unroller *unroller, const ForLoop *loop, const Expr *count) {
  const Copier *copier = &unroller->to;
  Arena *arena = copier->ir->arena;
  int nodes = 0;
  for (int i = loop->first; i < loop->after; i++) {
    const Tensor *tensor = copier->old->tensors.items[i];
    if (tensor->loop != loop) return false;
    ExprList roots = statement_roots(arena, tensor);
    nodes += walk_all(arena, roots.items, roots.count, NULL, NULL).count;
  }
  return nodes * unroller->copies <= MOST_UNROLLED_NODES && !range_may_wrap(count);
}

static void copy_loop(Unroller *unroller, const ForLoop *old) {
  Copier *copier = &unroller->to;
  Ir *ir = copier->ir;
  for (int i = count_carried(copier->old, old); i-- > 0;) {
    const Tensor *carried = copier->old->tensors.items[old->first + i];
    copier->versions[carried->number] = version_of(copier, carried->previous);
  }
  ExprMap done = {.arena = ir->arena};
  const Expr *low = copy_plainly(copier, &done, old->low),
             *end = copy_plainly(copier, &done, old->end);
  const Expr *count = ir_op(ir, OP_SUBTRACT, end, low);
  bool unrolls = list_holds(&unroller->wanted, old->counter) && can_unroll(unroller, old, count);
  if (unrolls) {
    const Expr *zero = ir_integer(ir, 0), *copies = ir_integer(ir, unroller->copies);
    const Expr *rounds = ir_op(ir, OP_FLOOR_DIVIDE, count, copies);
    const Expr *covered = ir_op(ir, OP_MULTIPLY, ir_op(ir, OP_MAX, rounds, zero), copies);
    add_loop(unroller, old, zero, rounds,
             old->downward ? ir_op(ir, OP_SUBTRACT, end, ir_integer(ir, 1)) : low)
        ->is_written_out = true;
    if (old->downward)
      end = ir_op(ir, OP_SUBTRACT, end, covered);
    else
      low = ir_op(ir, OP_ADD, low, covered);
    unroller->has_unrolled = true;
  }
  add_loop(unroller, old, low, end, NULL)->is_written_out = unrolls;
}

static void copy_block(Unroller *unroller, const ForLoop *around, int first) {
  Copier *copier = &unroller->to;
  for (int i = first; i < (around ? around->after : copier->old->tensors.count);) {
    const Tensor *tensor = copier->old->tensors.items[i];
    const ForLoop *loop = loop_inside(tensor, around);
    if (loop)
      copy_loop(unroller, loop);
    else if (tensor->kind == TENSOR_FINAL)
      copier->versions[i] = version_of(copier, tensor->previous);
    else
      copy_tensor(copier, &(ExprMap){.arena = copier->ir->arena}, tensor);
    i = loop ? loop->after : i + 1;
  }
}

const Kernel *unroll_loops(Ir *ir, const Kernel *kernel, ExprList counters, int copies) {
  Unroller unroller = {start_copying(ir, kernel), copies, counters, false};
  copy_block(&unroller, NULL, 0);
  return unroller.has_unrolled ? finish_copying(&unroller.to) : NULL;
}
