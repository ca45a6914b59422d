// How the statements of a checked kernel use each tensor.
#ifndef TKC_SPECIALISE_USAGE_H
#define TKC_SPECIALISE_USAGE_H

#include "compiler/stage/stage.h"

typedef struct {
  ExprList nodes;   // of its own statement
  ExprList reads;   // with different subscripts
  Levels displaced; // the dimensions at which some subscript is more than an index
  Type type;        // to store it in
  bool updated;
  bool is_copied;      // as it is, into an output or an update
  bool follows_a_rank; // it reads what a ranked reduction gave, however indirectly

  // The rest are for loops and chains.
  const Tensor *replaces; // of a loop's last definition of what it carries: the version before
  int last_reader, replaced_at; // by number, or 0
  bool crosses_a_loop;          // it is read or updated on the other side of a loop's edge
} Usage;

// One for each tensor.
const Usage *find_usage(Arena *arena, const Kernel *kernel);

#endif
