// Source text, and places in it.
#ifndef TKC_GRAMMAR_SOURCE_H
#define TKC_GRAMMAR_SOURCE_H

#include "runtime/base/arena.h"

typedef struct {
  const char *name;
  const char *text;
  size_t length;
} Source;

// Byte offsets; `end` is one past the last byte.
typedef struct {
  int start, end;
} Span;

// "FILE:LINE:COLUMN: error: what", then the line with `span` marked, with no final line end.
const char *source_error(Arena *arena, const Source *source, Span span, const char *what);

#endif
