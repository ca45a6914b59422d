// Hints for a name that is unknown: a slip of the fingers, or another language's word.
#include "compiler/check/checker.h"

#include "compiler/ir/pattern.h"
#include "compiler/ir/range.h"

#include <string.h>

enum { LONGEST_COMPARED = 48 };

typedef struct {
  const char *wanted, *best;
  int64_t cost;
} NameSearch;

// A change of case costs 1; adding, dropping, changing or swapping letters costs EDIT.
enum { EDIT = 3 };

static int64_t edit_cost(const char *a, int a_length, const char *b, int b_length) {
  uint8_t costs[LONGEST_COMPARED + 1][LONGEST_COMPARED + 1];
  for (int i = 0; i <= a_length; i++) costs[i][0] = (uint8_t)(EDIT * i);
  for (int j = 0; j <= b_length; j++) costs[0][j] = (uint8_t)(EDIT * j);
  for (int i = 1; i <= a_length; i++)
    for (int j = 1; j <= b_length; j++) {
      int change = a[i - 1] == b[j - 1] ? 0 : EDIT;
      if ((a[i - 1] ^ b[j - 1]) == ('a' ^ 'A')) change = 1;
      int64_t cost =
          smaller(costs[i - 1][j - 1] + change, smaller(costs[i - 1][j], costs[i][j - 1]) + EDIT);
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost = smaller(cost, costs[i - 2][j - 2] + EDIT);
      costs[i][j] = (uint8_t)cost;
    }
  return costs[a_length][b_length];
}

// One edit is allowed for every three letters.
static NameSearch search_for(const char *wanted) {
  return (NameSearch){wanted, NULL, (int64_t)strlen(wanted) + 1};
}

static void consider(NameSearch *search, const char *candidate) {
  int wanted = (int)strlen(search->wanted), length = (int)strlen(candidate);
  int64_t least = EDIT * larger(wanted - length, length - wanted);
  if (larger(wanted, length) > LONGEST_COMPARED || least >= search->cost) return;
  int64_t cost = edit_cost(search->wanted, wanted, candidate, length);
  if (cost < search->cost) *search = (NameSearch){search->wanted, candidate, cost};
}

static const char *did_you_mean(Checker *checker, const char *name) {
  return name ? FORMAT(checker, "did you mean '%s'?", name) : NULL;
}

// Each row is a list of words, each between spaces, and what stands for them here.
typedef const char *const Translation[2];

static const char *translate(Checker *checker, const Translation *rows, int count,
                             const char *name) {
  const char *word = FORMAT(checker, " %s ", name);
  for (int i = 0; i < count; i++)
    if (strstr(rows[i][0], word)) return rows[i][1];
  return NULL;
}

static Translation type_words[] = {
    {" float float32 fp32 ", "f32"},
    {" double float64 fp64 ", "f64"},
    {" half __half float16 fp16 __float2half ", "f16"},
    {" bfloat16 __nv_bfloat16 nv_bfloat16 __float2bfloat16 ", "bf16"},
    {" fp8 f8 float8 e4m3 float8_e4m3fn __nv_fp8_e4m3 ", "f8e4m3"},
    {" e5m2 float8_e5m2 __nv_fp8_e5m2 ", "f8e5m2"},
    {" int int32 int32_t ", "i32"},
    {" long int64 int64_t size_t u64 uint64 ", "i64"},
    {" unsigned uint uint32 uint32_t ", "u32"},
    {" short int16 int16_t ", "i16"},
    {" uint16 uint16_t ", "u16"},
    {" char int8 int8_t ", "i8"},
    {" byte uint8 uint8_t ", "u8"},
};

static Translation function_words[] = {
    {" ln ", "log"},      {" rint nearbyint ", "round"}, {" power ", "pow"},
    {" clip ", "clamp"},  {" absolute ", "abs"},         {" maximum ", "max"},
    {" minimum ", "min"}, {" arcsin ", "asin"},          {" arccos ", "acos"},
    {" arctan ", "atan"}, {" arctan2 ", "atan2"},        {" expit ", "sigmoid"},
    {" swish ", "silu"},  {" stop_gradient ", "detach"}, {" popc bit_count ", "popcount"},
};

static Translation function_idioms[] = {
    {" where select ", "write a choice as 'condition ? a : b'"},
    {" rand randn randint rand_like randn_like ",
     "write uniform(seed, i), normal(seed, i) or random(seed, i)"},
    {" bits from_bits bitcast reinterpret __float_as_int __int_as_float ",
     "write bits[f32](x) for a pattern, and from_bits[f32](u) for its value"},
    {" f4e2m1 f8e8m0 i4 ", "that is no cast: read a pattern with from_bits[T](u)"},
    {" square ", "write v ** 2"},
    {" mod fmod ", "'%' gives the remainder of integers"},
    {" not ", "write '!' for 'not'"},
    {" dot matmul einsum ", "write a product as 'c[m, n] = sum[k](a[m, k] * b[k, n])'"},
    {" len size range ", "use the sizes that the parameters' shapes name, as N in 'x: f32[N]'"},
};

static Translation order_idioms[] = {
    {" sort sorted argsort ", "give min or argmin a rank, as in 'y[r] = min[n](x[n], r)'"},
    {" topk top_k kthvalue ", "give max or argmax a rank, as in 'y[r] = max[n](x[n], r)'"},
    {" median quantile percentile ", "give min a rank, as in min[n](x[n], (N - 1) // 2)"},
};

static Translation value_idioms[] = {
    {" PI M_PI ", "write 'pi'"},
    {" pi ", "'pi' is a constant only where no value or index has that name"},
    {" INFINITY infinity FLT_MAX ", "infinity is 'inf'"},
    {" None ", "nothing is broadcast: leave the index out, as in x[m, n] + b[n]"},
    {" threadIdx blockIdx blockDim ", "there are no threads: 'y[i] = ...' defines every element"},
};

#define TRANSLATE(checker, rows, name) translate(checker, rows, COUNT_OF(rows), name)

static void consider_types(Checker *checker, NameSearch *search) {
  for (int type = 0; type < TYPE_COUNT; type++) consider(search, type_info[type].name);
  FOR_EACH (variable, checker->kernel->type_variables) consider(search, *variable);
}

const char *suggest_type(Checker *checker, const char *name) {
  NameSearch search = search_for(name);
  consider_types(checker, &search);
  const char *known = TRANSLATE(checker, type_words, name);
  if (known) return did_you_mean(checker, known);
  if (format_named(name) < FORMAT_COUNT)
    return FORMAT(checker,
                  "no tensor holds %1$s: pack it in u8, and read it with from_bits[%1$s](u)", name);
  bool seems_a_variable = *name >= 'A' && *name <= 'Z' && checker->syntax && !checker->calls.count;
  if (search.best) return did_you_mean(checker, search.best);
  if (seems_a_variable)
    return FORMAT(checker,
                  "declare a type variable after the kernel's name, as in 'kernel %s[%s](...)'",
                  checker->kernel->name, name);
  Text types = {.arena = checker->arena};
  for (int type = 0; type < TYPE_COUNT; type++)
    text_printf(&types, "%s%s", type ? " " : "the types are ", type_info[type].name);
  return text_string(&types);
}

const char *suggest_reduction(Checker *checker, const Node *reduction) {
  const char *name = name_of(checker, reduction), *idiom = TRANSLATE(checker, order_idioms, name);
  if (idiom) return idiom;
  if (checker->file->names.items[reduction->name].kernel >= 0)
    return FORMAT(checker, "a kernel's sizes and types are given last, by name: %s(x, W = 4)",
                  name);
  NameSearch search = search_for(name);
  for (int i = 0; reduction_name(i); i++) consider(&search, reduction_name(i));
  if (search.best) return did_you_mean(checker, search.best);
  return "the reductions are sum, prod, mean, var, logsumexp, max, min, argmax, argmin, any and "
         "all";
}

static const char *own_word(Checker *checker, const char *name) {
  Op op = builtin_named(name);
  return op < OP_COUNT ? op_info[op].spelling : TRANSLATE(checker, function_words, name);
}

// CUDA marks a function's precision before or after its name: __expf, fmaxf, h2exp.
static const char *without_cuda_marks(Checker *checker, const char *name) {
  static const char *const prefixes[] = {"", "__", "f", "h", "h2", "__h"};
  for (int i = 0; i < COUNT_OF(prefixes); i++) {
    size_t length = strlen(prefixes[i]);
    if (strncmp(name, prefixes[i], length) != 0 || !name[length]) continue;
    char *stem = FORMAT(checker, "%s", name + length), *last = stem + strlen(stem) - 1;
    const char *word = own_word(checker, stem);
    if (word) return word;
    if (*last != 'f') continue;
    *last = 0;
    word = own_word(checker, stem);
    if (word) return word;
  }
  return NULL;
}

const char *suggest_function(Checker *checker, const Node *call) {
  const char *name = name_of(checker, call);
  const NameBinding *binding = find_binding(checker, call->name);
  if (binding && binding->kind == BINDING_TENSOR)
    return FORMAT(checker, "read a tensor with brackets: %s[...]", name);
  if (checker->file->names.items[call->name].kernel >= 0)
    return FORMAT(checker, "a kernel is called in a statement of its own: 'let result = %s(...)'",
                  name);
  if (is_reduction_name(name))
    return FORMAT(checker, "a reduction names its index: %s[k](x[k])", name);
  const char *known = TRANSLATE(checker, type_words, name);
  if (!known) known = without_cuda_marks(checker, name);
  if (known) return did_you_mean(checker, known);
  const char *idiom = TRANSLATE(checker, function_idioms, name);
  if (!idiom) idiom = TRANSLATE(checker, order_idioms, name);
  if (idiom) return idiom;

  NameSearch search = search_for(name);
  FOR_EACH (function, checker->file->functions) consider(&search, name_of(checker, function->name));
  for (int op = 0; op < OP_COUNT; op++)
    if (is_builtin((Op)op)) consider(&search, op_info[op].spelling);
  for (int i = 0; builtin_at(i); i++) consider(&search, builtin_at(i)->name);
  consider_types(checker, &search);
  FOR_EACH (kernel, checker->file->kernels) consider(&search, name_of(checker, kernel->name));
  return did_you_mean(checker, search.best);
}

// Statements need no ';', so a stray word before a '(' is first taken for a call.
static Translation statement_idioms[] = {
    {" and ", "write '&&' for 'and'"},
    {" or ", "write '||' for 'or'"},
    {" return ", "nothing is returned: assign to an output, as in 'y[i] = ...'"},
    {" print printf assert ", "a kernel only writes its outputs"},
};

const char *suggest_kernel(Checker *checker, const Node *call) {
  const char *name = name_of(checker, call), *idiom = TRANSLATE(checker, statement_idioms, name);
  if (idiom) return idiom;
  if (callee_named(checker, call).kind) return "a function gives one value, as in 'y[i] = f(x[i])'";
  NameSearch search = search_for(name);
  FOR_EACH (kernel, checker->file->kernels) consider(&search, name_of(checker, kernel->name));
  return did_you_mean(checker, search.best);
}

static bool follows_slashes(const Source *source, int at) {
  while (at > 0 && source->text[at - 1] == ' ') at--;
  return at >= 2 && memcmp(source->text + at - 2, "//", 2) == 0;
}

static const char *nearest_value(Checker *checker, const char *name) {
  static const char *const literals[] = {"true", "false", "inf", "nan"};
  NameSearch search = search_for(name);
  for (const NameBinding *binding = checker->innermost;
       binding && binding->calls == checker->calls.count; binding = binding->before)
    if (binding->kind != BINDING_MISSING) consider(&search, name_of(checker, binding->name));
  for (int i = 0; i < COUNT_OF(literals); i++) consider(&search, literals[i]);
  return search.best;
}

const char *suggest_target(Checker *checker, const Node *name) {
  const char *nearest = nearest_value(checker, name_of(checker, name));
  return nearest ? did_you_mean(checker, nearest) : "a new tensor is named with 'let'";
}

const char *suggest_value(Checker *checker, const Node *name) {
  const char *text = name_of(checker, name), *idiom = TRANSLATE(checker, value_idioms, text);
  if (idiom) return idiom;
  bool is_read = name->kind == NODE_READ;
  if (is_read && is_reduction_name(text))
    return FORMAT(checker, "a reduction's body stands in parentheses: %s[k](x[k])", text);
  if (is_read && builtin_named(text) < OP_COUNT)
    return FORMAT(checker, "call a function with parentheses: %s(...)", text);

  // The index n is no slip for the size N.
  bool is_subscript = !is_read && checker->file->names.items[name->name].subscripted.count;
  const char *nearest = is_subscript && !text[1] ? NULL : nearest_value(checker, text);
  if (nearest) return did_you_mean(checker, nearest);
  if (checker->calls.count) return "a function sees only its own parameters and lets";
  if (is_subscript && checker->updating) return "name each index of an update after 'for'";
  if (is_subscript)
    return FORMAT(checker, "nothing is summed implicitly: to sum over '%s', write sum[%s](...)",
                  text, text);
  if (follows_slashes(checker->file->source, name->span.start))
    return "'//' divides; a comment starts with '#'";
  return NULL;
}
