// An operand that TMA cannot address is first packed into scratch, if the product uses it often
// enough to repay that. Otherwise the product's own threads load it.
#ifndef TKC_SCHEDULE_PRODUCT_PACK_H
#define TKC_SCHEDULE_PRODUCT_PACK_H

#include "compiler/schedule/product/product.h"
#include "compiler/transform/cut.h"

// Whether TMA can load both sides, once those that are worth it are packed.
bool will_be_copied(const Product *p);

// False, leaving `result` alone, if no operand is worth packing.
bool pack_operands(const Product *p, Stage *result, TensorList *made);

#endif
