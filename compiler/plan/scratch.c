#include "compiler/plan/scratch.h"

#include "compiler/cuda/signature.h"
#include "compiler/ir/simplify.h"

enum { SCRATCH_ALIGNMENT = 256 };

// Buffers of fixed size come first, so that their offsets are fixed.
const Expr *lay_out_scratch(Compilation *c, LaunchList launches) {
  Ir *ir = c->ir;
  LIST(Buffer *) buffers = {0};
  FOR_EACH (launch, launches) {
    Signature signature = find_signature(c, &launch->function, names_create(c->arena));
    FOR_EACH (argument, signature)
      if (argument->kind == ARGUMENT_SCRATCH) PUSH(c->arena, buffers, (Buffer *)argument->buffer);
  }
  const Expr *end = ir_integer(ir, 0);
  for (int fixed = 1; fixed >= 0; fixed--) {
    FOR_EACH (buffer, buffers) {
      const Tensor *tensor = (*buffer)->first;
      const Expr *bytes = scaled(ir, tensor_elements(ir, tensor), type_info[tensor->type].bytes);
      if ((*buffer)->scratch_offset || is_constant(bytes) != fixed) continue;
      (*buffer)->scratch_offset = end;
      end = plus(ir, end, scaled(ir, divided_up(ir, bytes, SCRATCH_ALIGNMENT), SCRATCH_ALIGNMENT));
    }
  }
  return end;
}
