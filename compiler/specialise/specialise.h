// From a checked kernel to one stage for each statement that stores something. It puts in the sizes
// that are known, writes out the bounds checks, inlines the lets that are not to be stored, and
// simplifies.
#ifndef TKC_SPECIALISE_SPECIALISE_H
#define TKC_SPECIALISE_SPECIALISE_H

#include "compiler/specialise/precision.h"

// What is known of the checked kernel, and who decides which of its lets to store.
typedef struct {
  const Usage *usage;
  const Precision *precision;
  // `let` is specialised and is not updated, and its readers ask for `demand` points of it.
  bool (*should_store)(void *context, Compilation *c, const Tensor *let, double demand);
  void *context;
  bool is_for_chains; // see plan/chains.h
} Storing;

// Fails with TK_ERROR_BOUNDS if an access is certain to fall outside its tensor.
tk_status specialise(Compilation *c, const Storing *storing, StageList *stages);

#endif
