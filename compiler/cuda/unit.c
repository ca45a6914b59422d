#include "compiler/cuda/unit.h"

#include "runtime/base/text.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// Each file uses only those before it. Its top level holds only definitions and their comments.
#define EMBED(file) ".incbin \"compiler/cuda/device/" file ".cuh\"\n.byte 10\n"
// clang-format off
__asm__(".pushsection .rodata\n"
        "device_code:\n"
        EMBED("half")
        EMBED("float8")
        EMBED("arithmetic")
        EMBED("pattern")
        EMBED("memory")
        EMBED("overlap")
        EMBED("reduce")
        EMBED("cluster")
        EMBED("scan")
        EMBED("scatter")
        EMBED("loop")
        EMBED("window")
        EMBED("ragged")
        EMBED("rank")
        EMBED("rank_bitonic")
        EMBED("rank_team")
        EMBED("rank_radix")
        EMBED("rank_select")
        EMBED("pipeline")
        EMBED("copy")
        EMBED("matrix")
        EMBED("product")
        EMBED("product_patches")
        EMBED("product_promotion")
        EMBED("product_sparse")
        EMBED("product_wgmma")
        EMBED("product_mma")
        EMBED("fetch")
        EMBED("pairs")
        EMBED("product_packed")
        EMBED("product_f64")
        EMBED("product_registers")
        EMBED("attention")
        EMBED("attention_ahead")
        EMBED("attention_bytes")
        EMBED("attention_redo")
        EMBED("attention_wgmma")
        EMBED("attention_mma")
        EMBED("backward")
        EMBED("backward_wgmma")
        EMBED("backward_mma")
        EMBED("chunk")
        EMBED("chunk_producer")
        EMBED("chunk_consumer")
        ".byte 0\n"
        ".popsection");
// clang-format on
extern const char device_code[] __attribute__((visibility("hidden")));

typedef struct {
  const char *start, *end;
} Slice;

typedef struct {
  Slice text, name;
  bool wanted;
  int next; // the next definition in its bucket, or the count of all
} Definition;

enum { BUCKETS = 256 };

typedef struct {
  LIST(Definition) all;
  int first[BUCKETS];
} Definitions;

static int bucket_of(Slice name) {
  if (name.start == name.end) return 0;
  return (uint8_t)(name.start[0] + 7 * name.end[-1] + 31 * (name.end - name.start));
}

static bool is_in_word(char c) {
  static const bool in_word[256] = {
      ['0' ... '9'] = 1, ['A' ... 'Z'] = 1, ['_'] = 1, ['a' ... 'z'] = 1};
  return in_word[(uint8_t)c];
}

static Slice word_at(const char *start) {
  const char *end = start;
  while (is_in_word(*end)) end++;
  return (Slice){start, end};
}

static bool starts_comment(const char *at) { return at[0] == '/' && at[1] == '/'; }

// Takes the next word or single mark outside comments.
static bool take_token(Slice *rest, Slice *token) {
  const char *at = rest->start;
  while (at < rest->end && (*at == ' ' || *at == '\n' || starts_comment(at)))
    at = *at == '/' ? strchr(at, '\n') : at + 1;
  if (at == rest->end) return false;
  *token = is_in_word(*at) ? word_at(at) : (Slice){at, at + 1};
  rest->start = token->end;
  return true;
}

// Takes the next word that is neither in a comment nor a member's name.
static bool take_name(Slice *rest, Slice *name) {
  for (const char *at = rest->start; at < rest->end; at++) {
    if (starts_comment(at)) at = strchr(at, '\n');
    if (*at == '.')
      at = word_at(at + 1).end - 1;
    else if (is_in_word(*at)) {
      *name = word_at(at);
      rest->start = name->end;
      return true;
    }
  }
  return false;
}

static bool are_equal(Slice a, Slice b) {
  return a.end - a.start == b.end - b.start && !memcmp(a.start, b.start, (size_t)(a.end - a.start));
}

static bool is_word(Slice token, const char *word) {
  return are_equal(token, (Slice){word, word + strlen(word)});
}

static bool is_qualifier(Slice word) {
  return word.start && (strncmp(word.start, "__", 2) == 0 || is_word(word, "inline") ||
                        is_word(word, "constexpr"));
}

// The first word outside brackets that stands where a definition has its name.
static Slice defined_name(Slice rest) {
  Slice last = {0}, token;
  for (int depth = 0; take_token(&rest, &token);) {
    bool named = last.start && !is_word(last, "template") && !is_word(last, "alignas") &&
                 !is_qualifier(last);
    if (named && strchr("(<[{=:;", *token.start)) return last;
    depth += !!strchr("(<", *token.start) - !!strchr(")>", *token.start);
    bool is_result_type = *token.end == '<' && is_qualifier(last);
    last = !depth && is_in_word(*token.start) && !is_result_type ? token : (Slice){0};
  }
  return (Slice){0};
}

// Past blank lines and the comments that stand apart, to a definition or the comment right above
// it.
static const char *start_of_definition(const char *at) {
  const char *start = at;
  for (; *at == '\n' || starts_comment(at); at = strchr(at, '\n') + 1)
    if (*at == '\n') start = at + 1;
  return start;
}

// A definition ends with the line on which a `;` or `}` leaves no brace open.
static const char *end_of_definition(const char *at) {
  for (int depth = 0; (at = strpbrk(at, depth ? "{}\"/" : "{;\"/")); at++) {
    if (starts_comment(at)) at = strchr(at, '\n');
    if (*at == '"')
      for (at++; *at != '"'; at++) at += *at == '\\';
    depth += (*at == '{') - (*at == '}');
    bool closes = *at == ';' || (*at == '}' && at[1] == '\n');
    if (closes && !depth) return strchr(at, '\n') + 1;
  }
  return NULL;
}

static Definitions find_definitions(Arena *arena) {
  Definitions definitions = {0};
  for (Slice text = {.end = device_code};;) {
    text.start = start_of_definition(text.end);
    if (!(text.end = end_of_definition(text.start))) break;
    PUSH(arena, definitions.all, (Definition){.text = text, .name = defined_name(text)});
  }
  for (int i = 0; i < BUCKETS; i++) definitions.first[i] = definitions.all.count;
  for (int i = definitions.all.count - 1; i >= 0; i--) {
    int *first = &definitions.first[bucket_of(definitions.all.items[i].name)];
    definitions.all.items[i].next = *first;
    *first = i;
  }
  return definitions;
}

// Marks every definition of `name`, if one stands before definition number `user`.
static void want(const Definitions *definitions, Slice name, int user) {
  Definition *all = definitions->all.items;
  for (int i = definitions->first[bucket_of(name)]; i < user; i = all[i].next) {
    if (!are_equal(all[i].name, name)) continue;
    if (all[i].wanted) return;
    all[i].wanted = true;
    user = definitions->all.count;
    for (Slice rest = all[i].text, used; take_name(&rest, &used);)
      if (!are_equal(used, name)) want(definitions, used, i);
  }
}

static void add_helpers(Text *unit, const Definitions *definitions) {
  bool opened = false;
  FOR_EACH (definition, definitions->all) {
    if (!definition->wanted) continue;
    if (!opened) text_add(unit, "namespace tk {\n\n");
    opened = true;
    text_append(unit, definition->text.start,
                (size_t)(definition->text.end - definition->text.start));
    text_add(unit, "\n");
  }
  if (opened) text_add(unit, "} // namespace tk\n\n");
}

const char *cuda_unit(Arena *arena, const char *kernels) {
  Definitions definitions = find_definitions(arena);
  for (const char *at = kernels; (at = strstr(at, "tk::"));) {
    at += strlen("tk::");
    want(&definitions, word_at(at), definitions.all.count);
  }
  Text unit = {.arena = arena};
  text_add(&unit, "// Made by tkc. It needs no header. Compile it with -std=c++17 --fmad=false.\n");
  if (strstr(kernels, "auto& ")) text_add(&unit, "// NVRTC also needs -default-device.\n");
  text_add(&unit, "\n");
  add_helpers(&unit, &definitions);
  text_add(&unit, kernels);
  return text_string(&unit);
}
