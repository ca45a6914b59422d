// Where a launch that may start early waits for the one before it. Until then it touches only the
// kernel's inputs, which no launch writes.
#ifndef TKC_CODEGEN_WAIT_H
#define TKC_CODEGEN_WAIT_H

#include "compiler/codegen/statement.h"

// A skeleton whose shape has a bool of this name does the waiting itself, if that is true.
#define WAITS_ITSELF "waits"

bool touches_only_inputs(const Compilation *c, const Function *function,
                         const Statement *statement);

// Each block of a function that `has_parts` runs one `if` of its body, and nothing else.
void wait_for_earlier_launch(Compilation *c, Function *function, bool has_parts);

void let_next_launch_start(Compilation *c, Function *function);

#endif
