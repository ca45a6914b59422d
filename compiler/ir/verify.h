// The rules of a checked kernel, which the evaluator and every pass rely on.
#ifndef TKC_IR_VERIFY_H
#define TKC_IR_VERIFY_H

#include "compiler/ir/kernel.h"

// TK_ERROR_INTERNAL, naming the tensor and the rule, if the kernel breaks one. Call it inside
// arena_run on `arena`.
tk_status verify_kernel(Arena *arena, const Kernel *kernel);

#endif
