#include "compiler/cli/report.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool wants_colour(void) {
  const char *refused = getenv("NO_COLOR");
  return isatty(STDERR_FILENO) && !(refused && *refused);
}

// Quoted source lines are indented, and stay plain whatever words they hold.
static void print_in_colour(const char *line, int length) {
  static const struct {
    const char *word, *colour;
  } labels[] = {{"error:", "1;31"}, {"warning:", "1;35"}, {"hint:", "1;36"}, {"note:", "1;36"}};
  const char *first = line + length;
  size_t chosen = 0;
  for (size_t i = 0; i < sizeof labels / sizeof *labels && *line != ' '; i++) {
    const char *at = memmem(line, (size_t)length, labels[i].word, strlen(labels[i].word));
    if (!at || at > first) continue;
    first = at;
    chosen = i;
  }
  if (first == line + length) {
    fprintf(stderr, "%.*s\n", length, line);
    return;
  }
  const char *rest = first + strlen(labels[chosen].word);
  fprintf(stderr, "\033[1m%.*s\033[%sm%s\033[0m%.*s\n", (int)(first - line), line,
          labels[chosen].colour, labels[chosen].word, (int)(line + length - rest), rest);
}

void report(const char *diagnostics) {
  bool colour = wants_colour();
  for (const char *line = diagnostics; *line;) {
    int length = (int)strcspn(line, "\n");
    if (colour)
      print_in_colour(line, length);
    else
      fprintf(stderr, "%.*s\n", length, line);
    line += length + (line[length] == '\n');
  }
}

ExitStatus report_failure(tk_status status) {
  const char *message = tk_last_error();
  bool has_place = memmem(message, strcspn(message, "\n"), ": error: ", strlen(": error: ")) ||
                   memmem(message, strcspn(message, "\n"), ": warning: ", strlen(": warning: "));
  report(has_place ? message : format("tkc: error: %s", message));
  bool users =
      status == TK_ERROR_PROGRAM || status == TK_ERROR_ARGUMENT || status == TK_ERROR_BOUNDS;
  return users ? EXIT_FAULT : EXIT_ENVIRONMENT;
}

void require(tk_status status) {
  if (status != TK_OK) exit(report_failure(status));
}

void *allocate(size_t count, size_t bytes_each) {
  // The chain keeps every block reachable, so a leak checker reports only the library's leaks.
  static struct Block {
    struct Block *previous;
    alignas(max_align_t) char bytes[];
  } * newest;
  bool possible = !bytes_each || count < PTRDIFF_MAX / 2 / bytes_each;
  struct Block *block = possible ? calloc(1, sizeof *block + count * bytes_each) : NULL;
  if (!block) {
    fprintf(stderr, "tkc: error: out of host memory, asking for %.0f bytes\n",
            (double)count * (double)bytes_each);
    exit(EXIT_ENVIRONMENT);
  }
  block->previous = newest;
  newest = block;
  return block->bytes;
}

static char *format_list(const char *form, va_list values) {
  va_list again;
  va_copy(again, values);
  size_t bytes = (size_t)vsnprintf(NULL, 0, form, again) + 1;
  va_end(again);
  char *text = allocate(bytes, 1);
  vsnprintf(text, bytes, form, values);
  return text;
}

char *format(const char *form, ...) {
  va_list values;
  va_start(values, form);
  char *text = format_list(form, values);
  va_end(values);
  return text;
}

void stop(ExitStatus status, const char *form, ...) {
  va_list values;
  va_start(values, form);
  const char *message = format_list(form, values);
  va_end(values);
  report(format("tkc: error: %s", message));
  exit(status);
}
