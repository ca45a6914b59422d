// The errors and warnings found in one source, and their text.
#ifndef TKC_GRAMMAR_DIAGNOSTICS_H
#define TKC_GRAMMAR_DIAGNOSTICS_H

#include "grammar/source.h"

#include <stdbool.h>

enum { MAX_DIAGNOSTICS = 20 }; // of each severity; later ones are dropped

typedef enum { SEVERITY_ERROR, SEVERITY_WARNING } Severity;

typedef struct {
  Severity severity;
  Span span;
  const char *message;
  Span note_span;
  const char *note; // about a second place, or null
  const char *hint; // or null
} Diagnostic;

// Start one as `Diagnostics diagnostics = {.arena = arena, .source = source}`.
typedef struct {
  Arena *arena;
  const Source *source;
  LIST(Diagnostic) list; // in the order of the source
  int errors, warnings;
} Diagnostics;

// Copies the diagnostic and its strings, unless one of its severity already has its span.
void diagnostics_add(Diagnostics *diagnostics, Diagnostic diagnostic);

// All of them as plain text with no final line end; "" if there are none. Each is
// "FILE:LINE:COLUMN: error: what" or "...: warning: what", the marked line, and where they help a
// "FILE:LINE:COLUMN: note: what" with its marked line and a line "hint: what".
const char *diagnostics_text(const Diagnostics *diagnostics);

// TK_OK if there is no error; otherwise TK_ERROR_PROGRAM, with the text as the failure's message.
tk_status diagnostics_status(const Diagnostics *diagnostics);

#endif
