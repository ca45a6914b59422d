// The schedule of contractions without tensor cores: see
// compiler/cuda/device/product_registers.cuh.
#ifndef TKC_SCHEDULE_PRODUCT_REGISTERS_H
#define TKC_SCHEDULE_PRODUCT_REGISTERS_H

#include "compiler/schedule/product/product.h"
#include "compiler/schedule/schedule.h"

typedef struct {
  int lengths[SIDES], own[SIDES]; // of a block's tile, and of a thread's share
  int depth, unrolled;            // terms in a step, and steps in a turn of the loop
} RegisterShape;

// Whether the operands and the results of the smallest tile fit a block.
bool fits_registers(const Product *p);

enum { REGISTER_VARIANTS = 4 };

// Sets the proposal's words and cost.
const RegisterShape *propose_registers(const Product *p, int variant, Proposal *proposal);

Function lower_registers(const Product *p, const RegisterShape *shape);

#endif
