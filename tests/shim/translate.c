#include "tests/shim/translate.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

static bool is_in_word(char c) { return isalnum((unsigned char)c) || c == '_'; }

static int word_length(const char *at) {
  int length = 0;
  while (is_in_word(at[length])) length++;
  return length;
}

static char *find_word(char *text, const char *end, const char *word) {
  int length = (int)strlen(word);
  for (char *at = text; (at = memmem(at, end - at, word, length)); at++)
    if ((at == text || !is_in_word(at[-1])) && word_length(at) == length) return at;
  return NULL;
}

static char *blank(char *start, char *end) {
  for (; start < end; start++)
    if (*start != '\n') *start = ' ';
  return end;
}

static void blank_comments(char *at) {
  while (*at) {
    if (at[0] == '/' && at[1] == '/') {
      at = blank(at, strchrnul(at, '\n'));
    } else if (at[0] == '/' && at[1] == '*' && strstr(at + 2, "*/")) {
      at = blank(at, strstr(at + 2, "*/") + 2);
    } else if (*at++ == '"') {
      while (*at && *at != '"') at += 1 + (at[0] == '\\' && at[1]);
      at += *at == '"';
    }
  }
}

// Past the `;` or `}` that ends a definition, or the brace of a namespace.
static char *end_of_definition(char *start) {
  char *at = start;
  for (int depth = 0; *at;) {
    char c = *at++;
    if (c == '"') {
      while (*at && *at != '"') at += 1 + (at[0] == '\\' && at[1]);
      at += *at == '"';
    }
    if (c == '{' && !depth && find_word(start, at, "namespace")) break;
    depth += (c == '{') - (c == '}');
    if ((c == '}' || c == ';') && depth <= 0) break;
  }
  return at;
}

// primitives.h stands in for these.
static void blank_definitions_with_ptx(char *start) {
  for (char *end; *start; start = end) {
    end = end_of_definition(start);
    if (find_word(start, end, "asm")) blank(start, end);
  }
}

// The next name outside all brackets that one of `followers` comes right after, or `end`.
static const char *next_name(const char *at, const char *end, const char *followers) {
  for (int depth = 0, angles = 0; at < end;) {
    int length = word_length(at);
    if (length && !depth && !angles && at[length] && strchr(followers, at[length])) return at;
    depth += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
    if (!depth) angles += (*at == '<') - (*at == '>');
    at += length ? length : 1;
  }
  return end;
}

// `__shared__ float a[8];` becomes a struct with that member, and a reference into the block's
// copy.
static void write_shared(FILE *out, char *start, char *end, int number) {
  char *storage = find_word(start, end, "extern");
  bool dynamic = storage;
  if (storage || (storage = find_word(start, end, "static"))) blank(storage, storage + 6);
  fprintf(out, " struct tk_shared%d {", number);
  for (const char *c = start; c < end; c++)
    fprintf(out, *c == '[' && c[1] == ']' ? "%c1" : "%c", *c);
  fputs("};", out);
  for (const char *name = start; (name = next_name(name, end, "[,;")) < end;) {
    int length = word_length(name);
    fprintf(out, " auto %c%.*s = ::shim::shared<tk_shared%d>(%d)->%.*s;", dynamic ? '*' : '&',
            length, name, number, dynamic, length, name);
    name += length;
  }
}

static void write_text(FILE *out, char *text, char *end) {
  char *found;
  for (int number = 0; (found = find_word(text, end, "__shared__")) && strchr(found, ';');
       number++) {
    char *start = found, *stop = strchr(found, ';') + 1;
    while (start > text && !strchr("\n;{}", start[-1])) start--;
    fwrite(text, 1, start - text, out);
    write_shared(out, start, stop, number);
    text = stop;
  }
  fputs(text, out);
}

static void write_attribute(FILE *out, char *start, const char *end, const char *attribute,
                            const char *otherwise) {
  const char *found = find_word(start, end, attribute);
  const char *list = found ? found + strlen(attribute) : otherwise;
  int length = 0;
  for (int depth = 0; list[length] && (!length || depth); length++)
    depth += (list[length] == '(') - (list[length] == ')');
  fprintf(out, ", ::shim::first%.*s", length, list);
}

static void write_entries(FILE *out, char *text, char *end) {
  for (char *at = text; (at = find_word(at, end, "__global__")); at++) {
    const char *name = next_name(at, end, "(");
    while (strncmp(name, "__", 2) == 0) name = next_name(name + word_length(name), end, "(");
    int length = word_length(name);
    fprintf(out, "\nTK_SHIM_KERNEL(%.*s", length, name);
    write_attribute(out, at, name, "__launch_bounds__", "(1024)");
    write_attribute(out, at, name, "__cluster_dims__", "(1)");
    fputs(")\n", out);
  }
}

void translate(FILE *out, char *source) {
  char *end = source + strlen(source);
  blank_comments(source);
  blank_definitions_with_ptx(source);
  write_text(out, source, end);
  write_entries(out, source, end);
}
