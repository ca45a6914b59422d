// The shapes that a call's arguments imply, as numbers or as formulas.
#include "compiler/api/binding/memory.h"
#include "compiler/api/spell.h"
#include "runtime/base/text.h"

#include <string.h>

static tk_shape infer_shape(const Binding *binding, int p) {
  const Declaration *parameter = &binding->kernel->parameters[p];
  tk_shape shape = {.type = (tk_type)binding->parameters[p].type, .rank = parameter->is.rank};
  for (int d = 0; d < shape.rank; d++)
    shape.dimensions[d] = formula_value(parameter->dimensions[d].formula, &binding->call);
  return shape;
}

tk_status tk_infer(const tk_kernel *kernel, const tk_arg *args, int count, tk_shape *shapes,
                   int64_t *sizes) {
  REQUIRE(kernel);
  BINDING(binding, kernel);
  TRY(bind_arguments(&binding, args, count));
  TRY(require_types(&binding));
  TRY(require_sizes(&binding));
  TRY(require_missing_tensors_fit(&binding));
  for (int p = 0; shapes && p < kernel->is.parameter_count; p++)
    shapes[p] = infer_shape(&binding, p);
  if (sizes) memcpy(sizes, binding.call.sizes, kernel->is.size_count * sizeof *sizes);
  return TK_OK;
}

// ---- Formulas ----

// A size's formula holds those of the sizes that it was solved from, so a chain of them multiplies.
enum { LONGEST_FORMULA = 1 << 16 };

typedef struct {
  Binding *binding;
  const char **sizes; // the text of each that is known
  int parameter;
  char **formula;
} Symbols;

// The line through two points, as bind.c solves it with numbers.
static const char *solve(Arena *arena, Symbols *symbols, int p, int d, int size) {
  const Dimension *dimension = &symbols->binding->kernel->parameters[p].dimensions[d];
  const char *extent = arena_printf(arena, "shapes[%d][%d]", p, d);
  if (dimension->size >= 0) return extent;
  symbols->sizes[size] = "0";
  const char *base = spell_formula(arena, dimension->formula, symbols->sizes, NOTATION_PYTHON);
  symbols->sizes[size] = "1";
  const char *next = spell_formula(arena, dimension->formula, symbols->sizes, NOTATION_PYTHON);
  const char *answer = arena_printf(arena, "((%s - %s) // (%s - %s))", extent, base, next, base);
  if (strlen(answer) > LONGEST_FORMULA)
    arena_abandon(arena, refuse(symbols->binding, "the formula of size `%s` is too long",
                                symbols->binding->kernel->is.sizes[size]));
  return answer;
}

static bool solve_some(Arena *arena, Symbols *symbols, bool plain) {
  const tk_kernel *kernel = symbols->binding->kernel;
  bool solved = false;
  for (int p = 0; p < kernel->is.parameter_count; p++) {
    const Declaration *parameter = &kernel->parameters[p];
    for (int d = 0; d < parameter->is.rank && parameter->is.role != TK_OUTPUT; d++) {
      int size = solvable_size(parameter->dimensions[d].formula, symbols->binding->sizes);
      if (size < 0 || (plain && parameter->dimensions[d].size < 0)) continue;
      symbols->sizes[size] = solve(arena, symbols, p, d, size);
      symbols->binding->sizes[size].origin = p;
      solved = true;
    }
  }
  return solved;
}

static tk_status spell_shape(Arena *arena, void *context) {
  Symbols *symbols = context;
  const tk_kernel *kernel = symbols->binding->kernel;
  symbols->sizes = NEW_ARRAY(arena, const char *, kernel->is.size_count);
  for (int s = 0; s < kernel->is.size_count; s++)
    symbols->sizes[s] = arena_printf(arena, "sizes[%d]", s);
  solve_some(arena, symbols, true);
  while (solve_some(arena, symbols, false)) continue;
  TRY(require_sizes(symbols->binding));
  const Declaration *parameter = &kernel->parameters[symbols->parameter];
  Text text = {.arena = arena};
  text_add(&text, "(");
  for (int d = 0; d < parameter->is.rank; d++)
    text_printf(
        &text, "%s, ",
        spell_formula(arena, parameter->dimensions[d].formula, symbols->sizes, NOTATION_PYTHON));
  text_add(&text, ")");
  return (*symbols->formula = strdup(text.bytes)) ? TK_OK : out_of_host_memory();
}

tk_status tk_shape_formula(const tk_kernel *kernel, const tk_arg *args, int count, int parameter,
                           char **formula) {
  REQUIRE(kernel);
  REQUIRE(formula);
  BINDING(binding, kernel);
  *formula = NULL;
  if (!tk_kernel_parameter(kernel, parameter))
    return refuse(&binding, "there is no parameter %d", parameter);
  for (int i = 0; args && i < count; i++) {
    if (args[i].kind != TK_ARG_SIZE) continue;
    REQUIRE(args[i].name);
    int size = find_name(kernel->is.sizes, kernel->is.size_count, args[i].name);
    if (size < 0) return refuse(&binding, "there is no size `%s`", args[i].name);
    binding.sizes[size].origin = FROM_SETTING;
  }
  return with_arena(spell_shape,
                    &(Symbols){.binding = &binding, .parameter = parameter, .formula = formula});
}
