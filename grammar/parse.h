// From source text to its syntax tree.
#ifndef TKC_GRAMMAR_PARSE_H
#define TKC_GRAMMAR_PARSE_H

#include "grammar/ast.h"
#include "grammar/diagnostics.h"

// Parses `diagnostics->source`, which must outlive the tree and need not end with a zero byte.
// Call it inside arena_run on `diagnostics->arena`, which will hold the tree. Null after an error.
const File *parse_file(Diagnostics *diagnostics);

#endif
