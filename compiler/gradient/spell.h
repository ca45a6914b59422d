// Expressions as source that checks back to the same values, with no cast that the checker would
// put in by itself. Only source.c uses this.
#ifndef TKC_GRADIENT_SPELL_H
#define TKC_GRADIENT_SPELL_H

#include "compiler/gradient/names.h"
#include "compiler/gradient/source.h"
#include "compiler/ir/walk.h"

typedef struct {
  Ir *ir;
  Text *text;
  const Kernel *kernel;
  SourceStyle *style;
  Type default_float;
  TakenNames values;
  const char **tensor_names;           // by number
  const char *index_names[MAX_LEVELS]; // by level
  LIST(const char *) in_scope;         // the names of all indices that are
  ExprMap counters, constants;
  int depth;
} Speller;

const char *spelled_type(const Speller *s, Type type);

void spell_typed(Speller *s,
                 const Expr *expr); // so that it has its own type, as a let's value must
void spell_stored(Speller *s, const Expr *expr, Type type); // it is cast to `type` anyway
void spell_widened(Speller *s, const Expr *expr);           // it meets a value of its type
void spell_bound(Speller *s, const Expr *expr);
void spell_read(Speller *s, const Tensor *tensor, const Expr *const *subscripts);

// Equal indices are one node with one name, so the names in the first brackets at `span` say what
// the user wrote. They go to the last of `names`; one that is no name gives null.
void read_index_names(const Speller *s, Span span, const char **names, int count);

// Brings an index into scope, as `wanted` if that is free and not null. `uses` are what it runs
// over.
void name_index(Speller *s, const Expr *index, const char *wanted, ExprList uses);
const char *free_index_name(const Speller *s, const char *wanted);

// Gives the index a bound only if the reads in `uses` do not.
void spell_binder(Speller *s, const Expr *index, ExprList uses);

#endif
