// What the operations mean, on single values.
#ifndef TKC_IR_VALUE_H
#define TKC_IR_VALUE_H

#include "compiler/ir/op.h"
#include "compiler/ir/type.h"

// A value of a computed type. A bool is 0 or 1, and an f32 is held exactly.
typedef union {
  int64_t integer;
  double real;
} Value;

// Any operation whose form is neither special nor a reduction; `type` is its operands'.
Value value_apply(Op op, Type type, const Value *operands);

// The language's cast from the computed type `from` to any type.
Value value_cast(Value value, Type from, Type to);

// An element in memory, at any alignment. `value` is already cast to `type`.
Value value_load(const void *element, Type type);
void value_store(void *element, Type type, Value value);

#endif
