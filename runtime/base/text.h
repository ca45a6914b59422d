// A string that grows in an arena. Start one as `Text text = {.arena = arena}`.
#ifndef TKC_BASE_TEXT_H
#define TKC_BASE_TEXT_H

#include "runtime/base/arena.h"

#include <stdarg.h>

typedef struct {
  Arena *arena;
  char *bytes;
  size_t length, capacity;
} Text;

void text_append(Text *text, const char *bytes, size_t length);
void text_add(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void text_vprintf(Text *text, const char *format, va_list values);

// The shortest digits that read back as `value` (as a float if `single`), with a point or an
// exponent, whatever the locale. `value` is finite.
void text_add_real(Text *text, double value, _Bool single);

// To so many significant digits, whatever the locale.
void text_add_rounded(Text *text, double value, int precision);

const char *text_string(const Text *text);

char *arena_printf(Arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Strings end to end. It is faster than formatting, above all for long ones.
#define JOIN(arena, ...) arena_join(arena, (const char *const[]){__VA_ARGS__, NULL})
char *arena_join(Arena *arena, const char *const *strings);

// strtod in the C locale.
double parse_real(Arena *arena, const char *digits);

#endif
