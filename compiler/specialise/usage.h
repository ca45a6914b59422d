// How the statements of a checked kernel use each tensor.
#ifndef TKC_SPECIALISE_USAGE_H
#define TKC_SPECIALISE_USAGE_H

#include "compiler/stage/stage.h"

typedef struct {
  ExprList nodes;   // of its own statement
  ExprList reads;   // with different subscripts
  Levels displaced; // the dimensions at which some subscript is more than an index
  bool updated;
} Usage;

// One for each tensor.
const Usage *find_usage(Arena *arena, const Kernel *kernel);

#endif
