// Index domains: their size, and changes of variables over them.
#ifndef TKC_STAGE_DOMAIN_H
#define TKC_STAGE_DOMAIN_H

#include "compiler/stage/stage.h"
#include "runtime/plan.h"

// Whether a plan can work `expr` out from the sizes and strides.
bool is_known_at_launch(Arena *arena, const Expr *expr);
bool is_rectangular(Arena *arena, const Expr *index);
bool has_no_points(Ir *ir, ExprList indices); // known so at compile time

// Whether data is in one of the expressions, or in the bounds of an index there.
bool is_led_by_data(Arena *arena, const Expr *const *exprs, int count);

// Whether a subscript follows its indices by way of data or of floats, as where an image is
// resized.
bool is_irregular(Arena *arena, const Expr *subscript);

enum { GUESSED_SIZE = 4096 };

// A plan is made for the largest value of a run-time size, if that has a bound.
static inline double typical_size(const Expr *size) {
  return size->range.high < LARGEST_RUN_TIME_SIZE ? (double)size->range.high : GUESSED_SIZE;
}

// The extent where it is fixed; otherwise a guess, for choices that affect only speed.
double typical_extent(Ir *ir, const Expr *index);
double typical_value(Ir *ir, const Expr *count);
double typical_pass_count(Ir *ir, const Expr *count); // of a loop
double typical_points(Ir *ir, ExprList indices);

// How many steps a loop over `index` takes on average.
double expected_trips(Ir *ir, const Expr *index);

// Null for a map.
const Expr *longest_column(Ir *ir, const Stage *stage);

// Builds a new list of indices, and the rewrite that takes expressions from the old ones to it.
// Add an index only after those that its range needs.
typedef struct {
  Rewrite *rewrite;
  ExprList indices;
} Reindexing;

Reindexing reindexing_start(Ir *ir);

// Adds an index with the old one's range.
void reindexing_keep(Reindexing *to, const Expr *old);

// Adds one index from 0 that runs through all the points of `old`, the last fastest.
void reindexing_join(Reindexing *to, const Expr *const *old, int count);

// Gives `images` the values of `old` at point number `flat`.
void unflatten(Rewrite *into, const Expr *flat, const Expr *const *old, int count);
const Expr *point_count(Ir *ir, const Expr *const *indices, int count);

// All the stage's stores must have the old indices.
Stage reindexing_apply(const Reindexing *to, const Stage *stage, int row_count);

// Rewrites each store with `before`, in a rewrite that has an image for each index in scope.
Stage rewrite_in_scope(Ir *ir, const Stage *stage, const Expr *(*before)(Rewrite *, const Expr *),
                       void *context);

// For such a hook: `expr` as it will be, since inside a reduction the indices may have moved. Sets
// `scope` to the indices that it then needs, by level.
const Expr *as_moved(const Rewrite *self, const Expr *expr, const Expr **scope);

// Drops indices that take one value or only repeat a check, and makes rows of those that a grid can
// cover. The stage's stores all have the same indices. The result has no stores if the domain is
// empty.
Stage normalise_domain(Ir *ir, const Stage *stage);

// Joins each nest of one reduction over rectangular ranges into a single reduction.
Stage join_nested_reductions(Ir *ir, const Stage *stage);

#endif
