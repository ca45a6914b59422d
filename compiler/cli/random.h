// Made-up inputs, the same on every run.
#ifndef TKC_CLI_RANDOM_H
#define TKC_CLI_RANDOM_H

#include "compiler/cli/array.h"

// Standard normal, or for a scalar, which is often a rate or an epsilon, between 0 and 1.
void fill_reals(const Array *array, uint64_t seed);

// From `low` to `high` inclusive. Subscripts are distinct if there is room, and offsets sorted.
void fill_integers(const Array *array, uint64_t seed, tk_usage usage, int64_t low, int64_t high);

// Adding this again and again modulo `count` visits every number below it, widely scattered.
uint64_t scattering_step(uint64_t count);

#endif
