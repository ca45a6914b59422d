#include "grammar/diagnostics.h"

#include "runtime/base/text.h"

#include <string.h>

enum { LONGEST_MESSAGE = 400 }; // a name or a shape may be as long as the file

static const char *keep(Arena *arena, const char *message) {
  if (!message) return NULL;
  bool cut = strlen(message) > LONGEST_MESSAGE;
  return arena_printf(arena, "%.*s%s", LONGEST_MESSAGE, message, cut ? "..." : "");
}

void diagnostics_add(Diagnostics *diagnostics, Diagnostic diagnostic) {
  int *count =
      diagnostic.severity == SEVERITY_ERROR ? &diagnostics->errors : &diagnostics->warnings;
  if (*count == MAX_DIAGNOSTICS) return;
  FOR_EACH (old, diagnostics->list)
    if (old->severity == diagnostic.severity && old->span.start == diagnostic.span.start &&
        old->span.end == diagnostic.span.end)
      return;
  diagnostic.message = keep(diagnostics->arena, diagnostic.message);
  diagnostic.note = keep(diagnostics->arena, diagnostic.note);
  diagnostic.hint = keep(diagnostics->arena, diagnostic.hint);
  PUSH(diagnostics->arena, diagnostics->list, diagnostic);
  Diagnostic *first = diagnostics->list.items, *place = first + diagnostics->list.count - 1;
  for (; place > first && place[-1].span.start > diagnostic.span.start; place--) *place = place[-1];
  *place = diagnostic;
  ++*count;
}

const char *diagnostics_text(const Diagnostics *diagnostics) {
  Arena *arena = diagnostics->arena;
  const Source *source = diagnostics->source;
  Text text = {.arena = arena};
  FOR_EACH (item, diagnostics->list) {
    const char *label = item->severity == SEVERITY_ERROR ? "error" : "warning";
    if (text.length) text_add(&text, "\n");
    text_add(&text, source_remark(arena, source, item->span, label, item->message));
    if (item->note)
      text_printf(&text, "\n%s", source_remark(arena, source, item->note_span, "note", item->note));
    if (item->hint) text_printf(&text, "\nhint: %s", item->hint);
  }
  if (diagnostics->errors == MAX_DIAGNOSTICS)
    text_printf(&text, "\nnote: stopped after %d errors", MAX_DIAGNOSTICS);
  return text_string(&text);
}

tk_status diagnostics_status(const Diagnostics *diagnostics) {
  return diagnostics->errors ? fail(TK_ERROR_PROGRAM, "%s", diagnostics_text(diagnostics)) : TK_OK;
}
