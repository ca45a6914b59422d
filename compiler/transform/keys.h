// A reduction of the terms whose key is the row, as in `y[g] = sum[i](key[i] == g ? x[i] : 0)`, has
// every row look at every term. As an update of the row that its key names, each term is seen once.
#ifndef TKC_TRANSFORM_KEYS_H
#define TKC_TRANSFORM_KEYS_H

#include "compiler/stage/stage.h"

// Statements that do the work of the normalised `statement` in that way, or none. A float sum
// stays as it is, since atomics would vary its bits, and sets `refusal`.
StageList scatter_by_keys(Compilation *c, const Stage *statement, const char **refusal);

// Where the key names the term instead, as in `sum[v](v == label[n] ? x[n, v] : 0)`, only that one
// is read. False if the statement has no such reduction.
bool pick_by_keys(Ir *ir, const Stage *statement, Stage *picking);

#endif
