// Finds the reductions of products' results in a statement.
#ifndef TKC_SCHEDULE_PRODUCT_REDUCED_H
#define TKC_SCHEDULE_PRODUCT_REDUCED_H

#include "compiler/stage/stage.h"

// The statement's outermost reductions; or none, if it cannot hold a reduced product that the
// tensor cores would take.
ExprList reductions_around_products(const Compilation *c, const Stage *statement);

// The first whose terms each have a result of a product to themselves, or null.
const Expr *first_to_reduce_a_product(Arena *arena, ExprList reductions);

// Whether each of its terms has such a reduction to itself, as the maximum of some pools does.
bool has_terms_that_reduce_a_product(Arena *arena, const Expr *reduction);

// The product that the statement reduces anew for each of its rows, or null.
const Expr *product_reduced_for_each_row(const Compilation *c, const Stage *statement);

// Whether several of the kernel's statements need a deep product that this one does. Each would
// repeat it, unless the first stored it.
bool shares_a_product(const Compilation *c, const Stage *statement);

#endif
