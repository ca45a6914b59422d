#include "grammar/source.h"

#include "runtime/base/text.h"

#include <stdbool.h>
#include <string.h>

// A line is cut to WIDEST characters, of which at most BEFORE come before the mark.
enum { WIDEST = 120, BEFORE = 60 };

int source_line_start(const Source *source, int offset) {
  while (offset > 0 && source->text[offset - 1] != '\n') offset--;
  bool marked = source->length >= 3 && memcmp(source->text, "\xef\xbb\xbf", 3) == 0;
  return offset == 0 && marked ? 3 : offset;
}

// Of the character at `at`; 0 for a control character or bytes that are not UTF-8.
static int printable_bytes(const Source *source, int at) {
  const unsigned char *bytes = (const unsigned char *)source->text + at;
  if (*bytes < 0x80) return *bytes >= ' ' && *bytes != 0x7f;
  int count = 2 + (*bytes >= 0xe0) + (*bytes >= 0xf0), code = *bytes & (0x7f >> count);
  if (*bytes < 0xc0 || *bytes > 0xf4 || (size_t)at + (size_t)count > source->length) return 0;
  for (int i = 1; i < count; i++) {
    if ((bytes[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (bytes[i] & 0x3f);
  }
  static const int least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
  return code >= least[count] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? count : 0;
}

static int next_character(const Source *source, int at) {
  int bytes = printable_bytes(source, at);
  return at + (bytes ? bytes : 1);
}

static bool ends_line(const Source *source, int at) {
  return (size_t)at >= source->length || source->text[at] == '\n' || source->text[at] == '\r';
}

static int count_characters(const Source *source, int at, int end) {
  int count = 0;
  for (; at < end; at = next_character(source, at)) count++;
  return count;
}

// Shows the line from `at`, with a tab as one space so that the marks line up on any terminal.
static void show_line(Text *line, Text *marks, const Source *source, int at, Span span) {
  for (int shown = 0; !ends_line(source, at); at = next_character(source, at)) {
    if (shown++ == WIDEST) {
      text_add(line, "...");
      break;
    }
    int bytes = printable_bytes(source, at);
    text_append(line, source->text + at, (size_t)bytes);
    if (!bytes) text_add(line, source->text[at] == '\t' ? " " : "?");
    if (at == span.start)
      text_add(marks, "^");
    else if (at < span.end)
      text_add(marks, at < span.start ? " " : "~");
  }
  if (at <= span.start) text_add(marks, "^");
}

const char *source_remark(Arena *arena, const Source *source, Span span, const char *label,
                          const char *what) {
  int start = source_line_start(source, span.start), number = 1;
  for (int at = 0; at < start; at++) number += source->text[at] == '\n';
  int before = count_characters(source, start, span.start);
  Text line = {.arena = arena}, marks = {.arena = arena};
  if (before > WIDEST - BEFORE / 3) {
    for (int i = BEFORE; i < before; i++) start = next_character(source, start);
    text_add(&line, "...");
    text_add(&marks, "   ");
  }
  show_line(&line, &marks, source, start, span);
  return arena_printf(arena, "%s:%d:%d: %s: %s\n  %s\n  %s", source->name, number, before + 1,
                      label, what, text_string(&line), text_string(&marks));
}

const char *source_error(Arena *arena, const Source *source, Span span, const char *what) {
  return source_remark(arena, source, span, "error", what);
}
