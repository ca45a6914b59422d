#include "compiler/ir/op.h"

#define OP_ROW(id, spelling, operands, form, cost) {spelling, operands, FORM_##form, cost},
const OpInfo op_info[OP_COUNT] = {OPS(OP_ROW)};
