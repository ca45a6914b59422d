// The IR as text, for people and tests.
#ifndef TKC_IR_PRINT_H
#define TKC_IR_PRINT_H

#include "compiler/ir/kernel.h"
#include "runtime/base/text.h"

// On one line, in the language's own notation. Meant for small expressions such as dimensions.
void print_expr(Text *text, const Kernel *kernel, const Expr *expr);

// In space that grows linearly, however much is shared.
void print_kernel(Text *text, const Kernel *kernel);

#endif
