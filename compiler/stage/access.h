// How a stage moves through memory, which is all that a layout is chosen from. These are estimates:
// a wrong one costs only speed.
#ifndef TKC_STAGE_ACCESS_H
#define TKC_STAGE_ACCESS_H

#include "compiler/stage/stage.h"

enum { VECTOR_BYTES = 16, SECTOR_BYTES = 32, LINE_BYTES = 128, WARP = 32 };

typedef struct {
  const Tensor *tensor;
  const Expr *read; // null for a store
  const Expr *offset;
  int element_bytes;
  double bytes; // that it touches in all
  bool heavy;   // it is a real share of the stage's traffic
  bool in_loop; // it lies in a reduction that single threads run
} Access;

typedef LIST(Access) AccessList;

double tensor_bytes(Ir *ir, const Tensor *tensor);

// Sets all but `read`, `heavy` and `in_loop`.
Access access_at(Ir *ir, const Tensor *tensor, const Expr *const *subscripts);

// The heaviest comes first, and a store before a read that is as heavy.
AccessList find_accesses(Ir *ir, const Stage *given);

// What some accesses touch of one version of a tensor, in whole sectors.
typedef struct {
  const Tensor *tensor;
  double bytes;
} Footprint;

typedef LIST(Footprint) FootprintList;

FootprintList find_footprints(Ir *ir, AccessList accesses);

// How many elements the access moves with each step of `index`; 0 if it stays put.
double stride_along(Ir *ir, const Access *access, const Expr *index);

// For how many steps of `index` it stays at one element, as under `//`.
double steps_at_one_place(Ir *ir, const Access *access, const Expr *index);

// Whether the steps of `index` keep to neighbouring elements.
bool lies_along(Ir *ir, const Access *access, const Expr *index);

// How many steps of the last of `run` make 16 bytes of the widest heavy access that lies along it.
int full_vector(Ir *ir, AccessList accesses, ExprList run);

// The same, but no more than keeps each vector of each of those accesses aligned.
int aligned_vector(Ir *ir, AccessList accesses, ExprList run);

// A power of two that divides the bytes from the tensor's start to that of each run.
int start_alignment(Ir *ir, const Access *access, ExprList run);

// The bytes that the heavy reads take for each step of `index`, counting each tensor once.
double bytes_read_along(Ir *ir, AccessList accesses, const Expr *index);

// How many of `wanted` steps of `index` one thread may load at once, and not run out of registers.
int points_in_registers(Ir *ir, AccessList accesses, const Expr *index, int wanted);

// About how many instructions one operation comes to, without its operands.
int operation_size(const Expr *node);

// How many of `wanted` points one thread may take before its unrolled code grows too long.
int affordable_points(Arena *arena, const Stage *stage, int wanted);

// The least power of two that is at least `value`, but no more than `limit`.
int power_of_two_for(double value, int limit);

#endif
