// A run is the stretch of memory that an access covers as a thread goes through its lanes. It
// moves in accesses of up to 16 bytes.
#ifndef TKC_CODEGEN_RUN_H
#define TKC_CODEGEN_RUN_H

#include "compiler/codegen/tile.h"

typedef struct {
  Levels lanes;
  int width;             // in elements
  int alignment;         // in bytes
  const Expr *address;   // of its first element
  const Expr *element;   // which one the lanes are at
  const Expr *wanted;    // whether to touch it at all
  const Expr *from, *to; // the elements that may be touched; null for all
} Run;

// `offset` and `guard` are at a raw place. False if the lanes do not lie side by side.
bool find_run(Ir *ir, const Tensor *tensor, const Expr *offset, const Expr *guard, Run *run);

// For a load whose lanes beyond `from` and `to` are masked later. They may then hold the tensor's
// other elements, so that only a run at the tensor's own end is read piecemeal.
void let_run_overhang(Ir *ir, Run *run);

// A call of `helper` on the run; `values` may be null.
const Expr *run_call(Ir *ir, const Run *run, const char *helper, const Expr *values);

// Calls that move it in the fastest way. A load gives a value of `*type`.
const Expr *run_load(Ir *ir, const Run *run, bool eagerly, const char **type);
const Expr *run_store(Ir *ir, const Run *run, const Expr *values);

const Expr *address_of(Ir *ir, const Tensor *tensor, const Expr *offset);

#endif
