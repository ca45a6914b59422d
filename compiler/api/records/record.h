// A tuning record names the launches at which another variant beat the default. The disk cache
// keeps it under what the user gave, and it names each winner by its parameters, so that a later
// release can follow it whatever code that generates.
#ifndef TKC_API_RECORDS_RECORD_H
#define TKC_API_RECORDS_RECORD_H

#include "compiler/api/binding/bind.h"
#include "compiler/ir/facts.h"
#include "runtime/hash.h"

typedef struct {
  Knob knob; // its variant is only the first to try, since another release may number them anew
  const char *parameters;
} Winner;

typedef LIST(Winner) Record;

// Of the kernel's text, its types, the facts of its tensors, its options and the kind of GPU.
// Stored records are found by it, so what goes into it never changes.
Hash record_key(Arena *arena, const Binding *binding, const Facts *facts);

// The first launch that the knob decides, or null.
const LaunchFacts *launch_with_knob(const Plan *plan, const char *knob);

// What sets `tuned` apart from the default plan.
Record record_of(Arena *arena, const Plan *usual, const Plan *tuned);

// Whether there is one, and whether it could be written.
bool record_read(Arena *arena, Hash key, Record *record);
bool record_write(Arena *arena, Hash key, Record record);

#endif
