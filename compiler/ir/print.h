// The IR as text, for people and tests.
#ifndef TKC_IR_PRINT_H
#define TKC_IR_PRINT_H

#include "compiler/ir/kernel.h"
#include "compiler/ir/walk.h"
#include "runtime/base/text.h"

// On one line, in the language's own notation. Meant for small expressions such as dimensions.
void print_expr(Text *text, const Kernel *kernel, const Expr *expr);

// Prints expressions in space that grows linearly, however much they share: a part that is shared
// or deep gets a label, and a line of its own at the end.
typedef struct {
  Text *text;
  const Kernel *kernel;
  ExprMap labels;
  ExprList parts;
} Listing;

// `roots` are all that will be added.
Listing listing_start(Text *text, const Kernel *kernel, ExprList roots);
void listing_add(Listing *listing, const Expr *expr);
void listing_add_binders(Listing *listing, ExprList indices);
void listing_add_element(Listing *listing, const Tensor *tensor, const Expr *const *subscripts);
void listing_add_parts(Listing *listing, const char *lead);

void print_kernel(Text *text, const Kernel *kernel);

#endif
