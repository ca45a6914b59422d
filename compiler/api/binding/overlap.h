// Whether strided tensors share memory. Views that only interleave do not.
#ifndef TKC_API_BINDING_OVERLAP_H
#define TKC_API_BINDING_OVERLAP_H

#include "runtime/plan.h"

// A tensor that is not empty, and spans at most 2^62 bytes.
typedef struct {
  const Operand *operand;
  int element_bytes;
  uintptr_t start, end; // its lowest byte, and one past its highest
} MemoryView;

// The question is NP-hard, so contrived strides may leave it open.
typedef enum { OVERLAP_NONE, OVERLAP_FOUND, OVERLAP_UNDECIDED } Overlap;

Overlap views_overlap(const MemoryView *a, const MemoryView *b);
Overlap view_overlaps_itself(const MemoryView *view);

#endif
