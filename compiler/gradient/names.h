// A supply of names for one name space.
#ifndef TKC_GRADIENT_NAMES_H
#define TKC_GRADIENT_NAMES_H

#include "compiler/check/table.h"

#include <stdbool.h>

// Start one as `TakenNames names = {.taken.arena = arena}`.
typedef struct {
  Table taken;
} TakenNames;

uint32_t name_key(const char *name);
bool is_taken(const TakenNames *names, const char *name);

// `wanted` if that is free, else with a number after it.
const char *take_name(TakenNames *names, const char *wanted);

#endif
