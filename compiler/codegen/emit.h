// Builds a statement tree. It turns the DAG into statements, giving a variable to each value that
// is named, shared or large, and a loop to each reduction.
#ifndef TKC_CODEGEN_EMIT_H
#define TKC_CODEGEN_EMIT_H

#include "compiler/codegen/statement.h"

enum { LONGEST_UNROLLED_LOOP = 16 };

typedef struct Scope {
  struct Scope *outer;
  Body *body;
  ExprMap values; // the variable that holds each node, while this scope is open
} Scope;

typedef struct {
  Ir *ir;
  Scope *scope;
  int free_level;       // no open loop has this level or a higher one
  int longest_unrolled; // of the reductions that one thread runs
  // Few warps run this code, so it needs independent instructions, which a branch would keep apart.
  // Both sides of a choice by floats are then worked out ahead of it.
  bool avoids_branches;
  // If above 1, so many neighbouring lanes hold the same values, and share those reductions.
  int team;
  const Expr *team_lane;
} Emitter;

Emitter emitter_start(Ir *ir, Body *body, int free_level);

// These give expressions that can be printed here.
const Expr *emit(Emitter *e, const Expr *expr);
void emit_all(Emitter *e, const Expr **exprs, int count);

// Works out now the parts of `roots` that do not need the indices at `levels`.
void hoist(Emitter *e, ExprList roots, Levels levels);

Statement *add_statement(Emitter *e, Statement statement);
void add_comment(Emitter *e, const char *text);
void assign(Emitter *e, const Expr *target, const Expr *value);
void assign_each(Emitter *e, ExprList loops, const Expr *target, const Expr *value);
void evaluate(Emitter *e, const Expr *effect);

// A local that can hold `like`.
Local *local_like(Ir *ir, const char *name, const Expr *like);
Local *local_of_type(Ir *ir, const char *name, Type type);
const Expr *local_element(Ir *ir, const Local *local, Type type, ExprList subscripts);

// Declares an array with one element for each point of `loops`, and gives that element.
const Expr *declare_array(Emitter *e, Local *local, Type type, ExprList loops);

// Declares a constant, and gives it.
const Expr *declare_constant(Emitter *e, const char *name, const Expr *value);

// The operands end with a null.
const Expr *call(Ir *ir, Type type, const char *function, ...) __attribute__((sentinel));

// A piece of CUDA that is no value of the language, such as a functor.
const Expr *spelled(Ir *ir, Type type, const char *text);

// Each opens a scope, which leave_to closes. An `if` that is always true opens none.
Statement *open_loop(Emitter *e, const Expr *index, bool unrolled);
void open_unrolled(Emitter *e, ExprList loops, ExprList roots_to_hoist);
void open_if(Emitter *e, const Expr *condition);
void open_while(Emitter *e, const Expr *call);

// Opens the body of a hook for a hand-written skeleton, and gives the hook. The parameters, which
// end with a null, are made by `parameter`.
const Expr *open_lambda(Emitter *e, const char *name, ...) __attribute__((sentinel));
void emit_return(Emitter *e, const Expr *value);

// A lambda's parameter that can hold `like`, and is known to lie in its range.
const Expr *parameter(Ir *ir, const char *name, const Expr *like);

static inline void leave_to(Emitter *e, Scope *scope) { e->scope = scope; }

#endif
