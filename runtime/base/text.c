#include "runtime/base/text.h"

#include <locale.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *make_room(Text *text, size_t length) {
  if (text->length + length >= text->capacity) {
    size_t capacity = 2 * text->length + length + 1;
    char *bytes = arena_alloc(text->arena, capacity);
    if (text->length) memcpy(bytes, text->bytes, text->length);
    text->bytes = bytes;
    text->capacity = capacity;
  }
  char *end = text->bytes + text->length;
  text->length += length;
  end[length] = 0;
  return end;
}

void text_append(Text *text, const char *bytes, size_t length) {
  if (length) memcpy(make_room(text, length), bytes, length);
}

void text_add(Text *text, const char *string) { text_append(text, string, strlen(string)); }

void text_vprintf(Text *text, const char *format, va_list values) {
  char line[1024]; // most texts fit, and are formatted once
  va_list first;
  va_copy(first, values);
  size_t length = (size_t)vsnprintf(line, sizeof line, format, first);
  va_end(first);
  char *room = make_room(text, length);
  if (length < sizeof line)
    memcpy(room, line, length);
  else
    vsnprintf(room, length + 1, format, values);
}

void text_printf(Text *text, const char *format, ...) {
  va_list values;
  va_start(values, format);
  text_vprintf(text, format, values);
  va_end(values);
}

const char *text_string(const Text *text) { return text->length ? text->bytes : ""; }

char *arena_printf(Arena *arena, const char *format, ...) {
  Text text = {.arena = arena};
  va_list values;
  va_start(values, format);
  text_vprintf(&text, format, values);
  va_end(values);
  return text.bytes;
}

char *arena_join(Arena *arena, const char *const *strings) {
  size_t length = 0;
  for (const char *const *string = strings; *string; string++) length += strlen(*string);
  char *joined = arena_alloc(arena, length + 1), *end = joined;
  while (*strings) end = stpcpy(end, *strings++);
  return joined;
}

static locale_t enter_c_locale(Arena *arena) {
  locale_t c = newlocale(LC_ALL_MASK, "C", NULL);
  if (!c) arena_abandon(arena, fail(TK_ERROR_OUT_OF_MEMORY, "out of host memory"));
  return uselocale(c);
}

static void leave_c_locale(locale_t previous) { freelocale(uselocale(previous)); }

void text_add_real(Text *text, double value, bool single) {
  char digits[32];
  locale_t previous = enter_c_locale(text->arena);
  for (int precision = 6; precision <= 17; precision++) {
    snprintf(digits, sizeof digits, "%.*g", precision, value);
    if (single ? strtof(digits, NULL) == (float)value : strtod(digits, NULL) == value) break;
  }
  leave_c_locale(previous);
  text_add(text, digits);
  if (!strpbrk(digits, ".e")) text_add(text, ".0");
}

void text_add_rounded(Text *text, double value, int precision) {
  char digits[32];
  locale_t previous = enter_c_locale(text->arena);
  snprintf(digits, sizeof digits, "%.*g", precision, value);
  leave_c_locale(previous);
  text_add(text, digits);
}

double parse_real(Arena *arena, const char *digits) {
  locale_t previous = enter_c_locale(arena);
  double value = strtod(digits, NULL);
  leave_c_locale(previous);
  return value;
}
