// Inline or store. A let is inlined unless that would repeat much work or swell the program; which
// of its reductions then get launches of their own is decided later, where they are used.
#ifndef TKC_FUSE_LETS_H
#define TKC_FUSE_LETS_H

#include "compiler/fuse/stage.h"

// How the statements of a checked kernel use one tensor.
typedef struct {
  ExprList nodes;   // of its own statement
  int reads;        // with different subscripts
  Levels displaced; // the dimensions at which some subscript is more than an index
  bool updated;
} Usage;

// One for each tensor.
const Usage *find_usage(Arena *arena, const Kernel *kernel);

// `let` is specialised.
bool is_worth_storing(Compilation *c, const Tensor *let, const Usage *usage);

#endif
