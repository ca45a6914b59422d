// A plan is what running one specialised kernel takes, as flat data that never changes once made.
// The JIT launches it and the ahead-of-time C output spells it out.
#ifndef TKC_RUNTIME_PLAN_H
#define TKC_RUNTIME_PLAN_H

#include "runtime/base/arena.h"

#include <stdbool.h>
#include <stdint.h>

// A size that is left to run time is at most this, so that index arithmetic is proved not to wrap.
#define LARGEST_RUN_TIME_SIZE (INT64_C(1) << 48)

typedef enum {
  FORMULA_CONSTANT, // pushes `value`
  FORMULA_SIZE,     // pushes the kernel's size number `value`
  FORMULA_PASS,     // pushes the number of the pass of the loop at depth `value`
  FORMULA_I32,      // these three push scalar parameter number `value`, which is computed as that
  FORMULA_U32,
  FORMULA_I64,
  FORMULA_STRIDE, // pushes the stride, in elements, of `dimension` of parameter number `value`
  FORMULA_ADD,    // the rest pop two and push one
  FORMULA_SUBTRACT,
  FORMULA_MULTIPLY,
  FORMULA_DIVIDE, // rounds down; 0 for a divisor of 0
  FORMULA_MODULO, // has the divisor's sign; 0 for a divisor of 0
  FORMULA_MIN,
  FORMULA_MAX,
} FormulaOp;

typedef struct {
  FormulaOp op;
  int dimension;
  int64_t value;
} FormulaStep;

enum { MAX_FORMULA_DEPTH = 1024 };

// An integer that depends on the arguments, in postfix order.
typedef struct {
  const FormulaStep *steps;
  int count;
} Formula;

typedef enum {
  ARGUMENT_TENSOR,  // the address of element 0 of `parameter`
  ARGUMENT_SCALAR,  // `parameter`, in the type that it is computed as
  ARGUMENT_INTEGER, // `value`, as a long long
  ARGUMENT_SCRATCH, // the address `value` bytes into the workspace
  ARGUMENT_FAULT,   // the address of an int, where a bounds error leaves its number in `faults` + 1
} PlanArgumentKind;

enum { MAX_MAP_RANK = 5, MAX_MAPS = 12 }; // the second is for one launch

// How sm_90's TMA sees a tensor. Dimension 0 is the one whose elements are adjacent.
typedef struct {
  int element_bytes, rank;
  int swizzle_bytes;  // 0, 32, 64 or 128
  bool fetches_ahead; // L2 fetches 256 bytes at a time, not 128
  Formula offset;     // in bytes, from the argument's address
  struct {
    Formula extent, stride; // the stride is in bytes
    int box, step;          // one copy spans `box` elements, and takes each `step`th
  } dimensions[MAX_MAP_RANK];
} TensorMap;

typedef struct {
  PlanArgumentKind kind;
  int parameter;
  Formula value;
  const TensorMap *map; // if not null, the kernel gets this map of the memory, not its address
} PlanArgument;

// What a launch is and is estimated to do. Sizes that are left to run time are guessed.
typedef struct {
  const char *name;     // of the first tensor that it stores
  const char *schedule; // its family
  const char *words;    // the schedule's chief parameters
  const char *note;     // why it is there, or what would make it faster; or null
  const char
      *shortfall;   // a constant: which faster instructions of the GPU it does not use; or null
  const char *knob; // the name by which a tuner chooses its variant
  const char *parameters; // all that tell that variant from the others, in words
  int variant, variant_count;
  bool tensor_cores;
  double operations, bytes, microseconds;
} LaunchFacts;

enum { MAX_LOOP_DEPTH = 65 }; // the language's limit, and one for work in slices

// Launches that are repeated.
typedef struct {
  int launches, depth;
  Formula passes;
} PlanLoop;

typedef struct {
  LaunchFacts is;
  const char *symbol;
  size_t code_end;     // where its function ends in the plan's kernels
  Formula blocks;      // a one-dimensional grid; the launch is skipped if it is not positive
  Formula most_blocks; // has steps if the blocks are persistent, and any whole clusters up to this
                       // will do
  int threads;         // in a one-dimensional block
  int shared_bytes;    // dynamic shared memory
  int cluster;         // the blocks in one, which its code fixes; or 0
  bool starts_early;   // its code waits for the plan's launch before it, so the two may overlap
  const PlanArgument *arguments;
  int argument_count;
  const PlanLoop *loops; // that start with this launch, outermost first
  int loop_count;
} PlanLaunch;

typedef struct {
  const char *kernels; // CUDA C of the launches, without the helpers that they call
  bool arch_specific;  // needs sm_90a in place of sm_90
  bool may_vary;       // from run to run, since floats meet in an element in any order
  const PlanLaunch *launches;
  int launch_count;
  Formula workspace_bytes;   // aligned to 256 bytes; its contents on entry do not matter
  const char *const *faults; // the whole message for each bounds error that a launch may report
  int fault_count;
  const char *report;  // each launch's schedule and cost, in words
  double operations;   // floating-point operations and bytes that the mathematics needs at least;
  double bytes;        // 0 if a size is left to run time
  double microseconds; // estimated
  // These two are there only if the plan was asked to explain itself.
  double unfused_microseconds;
  const char *stages; // the stage graph after each pass
} Plan;

// What one call gives for a parameter.
typedef struct {
  char *data;                     // element 0 of a tensor
  const int64_t *shape, *strides; // null strides mean row-major
  int rank;
  uint64_t scalar; // starts with the bytes of a scalar, in the type that it is computed as
} Operand;

// What one call gives.
typedef struct {
  int64_t *sizes;
  Operand *operands;
  int64_t *passes; // of the loops that are being launched, by depth
} Call;

// 0 for a dimension of under two elements, whose stride never matters.
int64_t operand_stride(const Operand *operand, int dimension);

// INT64_MAX if a step overflows.
int64_t formula_value(Formula formula, const Call *call);

// A copy that shares no memory with `plan`.
Plan plan_copy(Arena *arena, const Plan *plan);

#endif
