// A view is a tensor map that a kernel asks for: a parameter through which sm_90's TMA
// moves boxes of a tensor. Loads give 0 outside it, and stores skip what lies there.
#ifndef TKC_CODEGEN_VIEW_H
#define TKC_CODEGEN_VIEW_H

#include "compiler/stage/stage.h"
#include "runtime/plan.h"

typedef struct {
  const Expr *extent, *stride; // in elements, and known at launch
  int box, step;               // see TensorMap
} ViewDimension;

typedef struct {
  const Tensor *tensor;
  const Expr *offset; // in elements
  int rank, swizzle_bytes;
  ViewDimension dimensions[MAX_MAP_RANK];
  Local *local;       // the parameter, a `const __grid_constant__ tk::TensorMap`
  bool fetches_ahead; // see TensorMap
} View;

typedef LIST(View) ViewList;

const Expr *tensor_stride(Ir *ir, const Tensor *tensor, int dimension);

// Null if TMA can address `view`; otherwise why not, to follow the tensor's name.
const char *view_refusal(const View *view);

// Adds it to a Function's `views`, and gives its parameter.
const Expr *add_view(Ir *ir, ViewList *views, View view);

// For the plan's argument, which otherwise is that of the tensor's address.
const TensorMap *view_map(Ir *ir, const View *view);

#endif
