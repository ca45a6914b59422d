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

// The same with another label, such as "warning" or "note".
const char *source_remark(Arena *arena, const Source *source, Span span, const char *label,
                          const char *what);

// Where the line that holds `offset` starts, after any byte-order mark.
int source_line_start(const Source *source, int offset);

#endif
