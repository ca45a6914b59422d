// The words of syntax errors, with hints for what other languages and word processors bring.
#include "grammar/parser.h"
#include "runtime/base/text.h"

#include <string.h>

enum { LONGEST_QUOTE = 40 };

static const char comment_hint[] = "a comment starts with '#'";
static const char choice_hint[] = "write a choice as 'condition ? a : b'";
static const char not_hint[] = "write '!' for 'not'";
static const char loop_hint[] =
    "a loop is 'for t < N { ... }', but 'y[i] = ...' defines every element without one";
static const char every_pass_hint[] =
    "a loop runs all of every pass: keep the old value with 'h = done ? h : ...'";
static const char update_hint[] = "the updates are '+=', '-=', 'max=' and 'min='";
static const char item_hint[] =
    "a file holds 'kernel name(...) -> (...) {...}' and 'fn name(...) = ...'";

// A habit is known by the token at fault and the one before it; null stands for any.
static const struct {
  const char *before, *token, *hint;
} habits[] = {
    {"[", ":", "there are no slices: name an index for each dimension, as in x[m, n]"},
    {",", ":", "there are no slices: name an index for each dimension, as in x[m, n]"},
    {"...", NULL, "the axes have a name, which is their product, as in 'x: f32[...M, N]'"},
    {NULL, "...", "declare 'x: f32[...M, N]', and one index runs over all of M's axes: x[m, n]"},
    {"[", "]", "a table holds at least one element"},
    {"]", "[", "write all the subscripts in one pair of brackets, as in x[i, j]"},
    {")", "[", "only a name or a table takes subscripts: name this with 'let' first"},
    {"let", "(", "write the names with no parentheses: 'let a, b = f(x)'"},
    {NULL, "and", "write '&&' for 'and'"},
    {"and", NULL, "write '&&' for 'and'"},
    {NULL, "or", "write '||' for 'or'"},
    {"or", NULL, "write '||' for 'or'"},
    {"not", NULL, not_hint},
    {NULL, "else", choice_hint},
    {NULL, "/*", comment_hint},
    {NULL, "//", comment_hint},
    {NULL, "@", "write a matrix product as 'c[m, n] = sum[k](a[m, k] * b[k, n])'"},
    {NULL, ".", "there are no methods or attributes: write exp(x[i]) or sum[i](x[i])"},
    {NULL, "\"",
     "there are no strings: write einsum's 'ij,j->i' as 'y[i] = sum[j](a[i, j] * x[j])'"},
    {NULL, "'",
     "there are no strings: write einsum's 'ij,j->i' as 'y[i] = sum[j](a[i, j] * x[j])'"},
    {NULL, "*=", update_hint},
    {NULL, "/=", update_hint},
    {NULL, "++", "count with 'y[...] += 1 for i'"},
    {NULL, ":=", "write '='"},
    {"in", NULL, "write a range as 'k < N' or 'lo <= k < hi'"},
    {NULL, "in", "write a range as 'k < N' or 'lo <= k < hi'"},
    {"while", NULL, loop_hint},
    {"break", NULL, every_pass_hint},
    {"continue", NULL, every_pass_hint},
    {"return", NULL, "nothing is returned: assign to an output, as in 'y[i] = ...'"},
    {NULL, "def", item_hint},
    {NULL, "void", item_hint},
    {NULL, "__global__", item_hint},
    {"float", NULL, "a parameter is like 'x: f32[N]', and a new value like 'let t = ...'"},
    {"int", NULL, "a parameter is like 'x: i32[N]', and a new value like 'let t = ...'"},
    {"const", NULL, "a parameter is like 'x: f32[N]', and a new value like 'let t = ...'"},
    {"->", NULL, "outputs have names and stand in parentheses: '-> (y: f32[N])'"},
};

static const char *spelling(const Parser *parser, const Token *token) {
  int length = token->span.end - token->span.start;
  return arena_printf(parser->arena, "%.*s%s", length < LONGEST_QUOTE ? length : LONGEST_QUOTE,
                      parser->file->source->text + token->span.start,
                      length > LONGEST_QUOTE ? "..." : "");
}

// Where `text` stands earlier on the line, or -1. '//' divides and 'not' is a name, so what follows
// them goes some way before it fails.
static int earlier_on_line(const Parser *parser, const char *text) {
  const Source *source = parser->file->source;
  int end = parser->previous.span.end, start = source_line_start(source, end);
  const char *found =
      end < start ? NULL : memmem(source->text + start, (size_t)(end - start), text, strlen(text));
  return found ? (int)(found - source->text) : -1;
}

static const char *keyword_hint(const Parser *parser, const char *expected) {
  int kind = parser->token.kind;
  bool reserved =
      (kind >= TOKEN_FN && kind <= TOKEN_FALSE) ||
      (kind == TOKEN_REAL && parser->file->source->text[parser->token.span.start] > '9');
  if (reserved && strcmp(expected, "a name") == 0)
    return "'fn let inout for if true false inf nan' are reserved, and cannot be names";
  if (kind == TOKEN_IF) return choice_hint;
  if (kind == TOKEN_FOR && parser->open_brackets)
    return "a reduction names its index first: sum[k](x[k])";
  bool loops = kind == TOKEN_FOR || parser->previous.kind == TOKEN_FOR ||
               (parser->open_bodies && strstr(expected, "'{'"));
  return loops ? loop_hint : NULL;
}

static const char *find_hint(const Parser *parser, const char *expected) {
  const char *before = spelling(parser, &parser->previous);
  const char *token = spelling(parser, &parser->token);
  for (int i = 0; i < COUNT_OF(habits); i++)
    if ((!habits[i].before || strcmp(habits[i].before, before) == 0) &&
        (!habits[i].token || strcmp(habits[i].token, token) == 0))
      return habits[i].hint;
  if (parser->open_brackets && parser->open_bodies && parser->token.kind == ':')
    return "there are no slices: write a range as 'sum[lo <= k < hi](x[k])', or shift a subscript";
  if (parser->open_brackets == 1 && parser->in_signature && parser->token.kind == '=')
    return "a parameter has no default: pass its value, or name a constant with 'let'";
  if (parser->open_brackets && parser->token.kind == '=' && strchr(expected, ')'))
    return "write '==' to compare";
  if (parser->token.kind == TOKEN_EQUAL && strstr(expected, "'+='")) return "write '=' to define";
  if (!parser->open_bodies && strcmp(expected, "':'") == 0 && parser->previous.kind == TOKEN_NAME)
    return "each parameter has a type, as in 'x: f32[N]'";
  if (parser->previous.kind == TOKEN_NAME && earlier_on_line(parser, "// ") >= 0)
    return comment_hint;
  return keyword_hint(parser, expected);
}

void report_token(Parser *parser, const char *message, const char *hint) {
  if (parser->skipping) return;
  diagnostics_add(parser->diagnostics,
                  (Diagnostic){.span = parser->token.span, .message = message, .hint = hint});
}

// Statements need no ';', so a stray word such as 'and' is first taken for the start of one.
static bool blame_stray_word(Parser *parser, const char *hint) {
  Token word = parser->previous;
  int negation = earlier_on_line(parser, " not ");
  if (negation >= 0) {
    word.span = (Span){negation + 1, negation + 4};
    hint = not_hint;
  } else if (word.kind != TOKEN_NAME || parser->token.kind == TOKEN_FOREIGN ||
             parser->token.kind == TOKEN_EQUAL || !hint) {
    return false;
  }
  const char *message = arena_printf(parser->arena, "unexpected '%s'", spelling(parser, &word));
  diagnostics_add(parser->diagnostics,
                  (Diagnostic){.span = word.span, .message = message, .hint = hint});
  return true;
}

void report_unexpected(Parser *parser, const char *expected) {
  Arena *arena = parser->arena;
  const Source *source = parser->file->source;
  Diagnostic error = {.span = parser->token.span, .hint = find_hint(parser, expected)};
  const char *found = arena_printf(arena, "'%s'", spelling(parser, &parser->token));
  if (parser->token.kind == TOKEN_END) found = "the end of the file";
  error.message = arena_printf(arena, "expected %s, found %s", expected, found);

  if (strstr(expected, "'+='") && blame_stray_word(parser, error.hint)) return;

  // What a line leaves unfinished is marked at its end, not at the innocent token that follows.
  int gap = parser->previous.span.end;
  bool begins = strstr(expected, "'fn'") || strstr(expected, "statement");
  bool new_line = !gap || source_line_start(source, parser->token.span.start) > gap;
  if (parser->token.kind == TOKEN_END || (!begins && new_line))
    error.span = (Span){gap, gap};
  else if (begins && !new_line)
    error.message = arena_printf(arena, "unexpected %s", found);
  if (parser->open_brackets && strpbrk(expected, ")]") && !error.hint) {
    int open = parser->brackets[parser->open_brackets - 1];
    error.note_span = (Span){open, open + 1};
    error.note = arena_printf(arena, "this '%c' is still open", source->text[open]);
  }
  diagnostics_add(parser->diagnostics, error);
}

static const char *character_hint(int code) {
  switch (code) {
  case 0x2010 ... 0x2015:
  case 0x2212: return "write a plain '-'";
  case 0xb7:
  case 0xd7: return "write '*'";
  case 0xf7: return "write '/'";
  case 0xb2: return "write '** 2'";
  case 0x2192: return "write '->'";
  case 0x2260: return "write '!='";
  case 0x2264: return "write '<='";
  case 0x2265: return "write '>='";
  case 0xa0:
  case 0x2000 ... 0x200b:
  case 0x202f:
  case 0x3000: return "it looks like a space or like nothing: type a plain space in its place";
  default: return "outside comments, a file holds only ASCII; names are letters, digits and '_'";
  }
}

void report_character(Parser *parser) {
  if (parser->skipping) return;
  Span span = parser->token.span;
  const unsigned char *bytes = (const unsigned char *)parser->file->source->text + span.start;
  int count = span.end - span.start, code = bytes[0] & (0x7f >> count);
  for (int i = 1; i < count; i++) code = code << 6 | (bytes[i] & 0x3f);
  if (count > 1)
    report_token(parser, arena_printf(parser->arena, "unexpected character U+%04X", code),
                 character_hint(code));
  else
    report_token(parser, arena_printf(parser->arena, "unexpected byte 0x%02x", bytes[0]),
                 "the file must be text, saved as UTF-8");
}
