// Where a thread is in a statement's loops, and what the statement's expressions are there.
#ifndef TKC_SCHEDULE_LOOP_POINT_H
#define TKC_SCHEDULE_LOOP_POINT_H

#include "compiler/ir/simplify.h"
#include "compiler/schedule/loop/writer.h"

// A point of the statement's loops, whose rewrite takes an expression to code.
typedef struct {
  NestWriter *w;
  Rewrite *rewrite;
  Levels bound;
  int members, copies;
  const Expr *steps[MAX_LEVELS]; // of the thread's loop over each index
  Statement *loop;               // the innermost, or null if it takes one step
  const Expr *dealt;             // the index that is shared out around this point, or null
  const Expr *rolled;     // the next index to open, if its loop is not to be written out; or null
  const Expr *side;       // which of the team's parts
  const State *in_memory; // which is being moved, so that its reads go there; or null
} NestPoint;

// point.c
NestPoint *first_point(NestWriter *w, const Expr *side);
NestPoint *inner_point(const NestPoint *outer, const Expr *index, const Expr *step,
                       const Expr *value);

// Opens a thread's loop over `index`, which `sharers` deal out if they are not null.
NestPoint *open_index(const NestPoint *outer, const Expr *index, const Expr *member,
                      const Expr *sharers, const Expr **step);

const Expr *element_on_chip(const NestPoint *at, const State *state, const Expr *element);
const Expr *held_element(const NestPoint *at, int number);
const Expr *streamed_element(const NestPoint *at, const ExprMap *uses, const Expr *node); // or null

// reductions.c. Works out those that need only the indices at `bound`, however deep they stand.
void write_ready_reductions(NestPoint *at, ExprList roots, Levels bound);

static inline const Expr *is_zero(Ir *ir, const Expr *value) {
  return simple(ir, OP_EQUAL, value, ir_integer(ir, 0));
}

#endif
