// A kernel's gradient, as source and as the program made of that.
#include "compiler/gradient/gradient.h"

#include "compiler/api/program.h"
#include "compiler/check/check.h"
#include "compiler/ir/roots.h"
#include "compiler/ir/walk.h"
#include "runtime/base/text.h"
#include "runtime/call.h"

#include <stdlib.h>

struct tk_gradient {
  tk_gradient_info is;
  tk_origin origins[MAX_PARAMETERS];
};

typedef struct {
  const tk_kernel *kernel;
  tk_gradient_options options;
  tk_gradient *made;
  Type types[MAX_PARAMETERS];
  bool stands_in[MAX_PARAMETERS];
} GradientJob;

static bool is_given(const GradientJob *job, int variable) {
  return job->options.types && job->options.types[variable] != TK_NO_TYPE;
}

static tk_status check_given_types(const GradientJob *job) {
  const tk_kernel_info *kernel = &job->kernel->is;
  for (int v = 0; v < kernel->type_variable_count; v++)
    if (is_given(job, v) && !tk_type_name(job->options.types[v]))
      return fail(TK_ERROR_ARGUMENT, "%s: %s is given %d, which is no type", kernel->name,
                  kernel->type_variables[v], (int)job->options.types[v]);
  return TK_OK;
}

// A variable that is not given is f32, or i64 if the kernel needs an integer.
static tk_status check_at_some_types(GradientJob *job, Ir *ir, const Kernel **checked) {
  enum { INDEPENDENT_VARIABLES = 4 };
  int count = job->kernel->is.type_variable_count, last = 0;
  for (int v = 0; v < count; v++)
    if (!is_given(job, v)) last |= 1 << v % INDEPENDENT_VARIABLES;
  for (int integers = 0;; integers++) {
    for (int v = 0; v < count; v++)
      job->types[v] = is_given(job, v)                            ? (Type)job->options.types[v]
                      : integers >> v % INDEPENDENT_VARIABLES & 1 ? TYPE_I64
                                                                  : TYPE_F32;
    tk_status status = kernel_at_types(job->kernel, job->types, ir, checked);
    if (status != TK_ERROR_PROGRAM || integers == last) return status;
  }
}

static ExprList nodes_of(Arena *arena, const Kernel *kernel) {
  ExprList roots = {0};
  FOR_EACH (tensor, kernel->tensors) {
    ExprList own = statement_roots(arena, *tensor);
    FOR_EACH (root, own) PUSH(arena, roots, *root);
  }
  return walk_all(arena, roots.items, roots.count, NULL, NULL);
}

static bool mentions(Arena *arena, const Kernel *kernel, Type type) {
  FOR_EACH (parameter, kernel->parameters)
    if (parameter->type == type) return true;
  ExprList nodes = nodes_of(arena, kernel);
  FOR_EACH (node, nodes)
    if (((*node)->op == OP_CAST && (*node)->as.target == type) || (*node)->op == OP_BITS ||
        (*node)->op == OP_FROM_BITS)
      return true;
  return false;
}

// A cast of a constant leaves no trace but the rounded constant.
static bool has_new_constants(Arena *arena, const Kernel *kernel, const Kernel *old) {
  ExprList nodes = nodes_of(arena, kernel), old_nodes = nodes_of(arena, old);
  ExprMap known = {.arena = arena};
  FOR_EACH (node, old_nodes) map_put(&known, *node, *node);
  FOR_EACH (node, nodes)
    if (is_constant(*node) && !map_get(&known, *node)) return true;
  return false;
}

// Checks a float variable that is not given at a 16-bit type that the kernel has no other use for.
// Wherever that type then stands, the source can name the variable.
static void find_stand_ins(GradientJob *job, Ir *ir, const Kernel **checked) {
  for (int v = 0; v < job->kernel->is.type_variable_count; v++)
    for (Type half = TYPE_BF16; half >= TYPE_F16 && !is_given(job, v) && job->types[v] == TYPE_F32;
         half--) {
      const Kernel *trial;
      job->types[v] = half;
      job->stands_in[v] = !mentions(ir->arena, *checked, half) &&
                          kernel_at_types(job->kernel, job->types, ir, &trial) == TK_OK &&
                          !has_new_constants(ir->arena, trial, *checked);
      if (job->stands_in[v])
        *checked = trial;
      else
        job->types[v] = TYPE_F32;
    }
}

static tk_status choose_parameters(const GradientJob *job, const Kernel *kernel, bool *chosen) {
  int inputs = 0, outputs = 0;
  bool has_inout = false;
  for (int p = 0; p < kernel->parameters.count; p++) {
    const Parameter *parameter = &kernel->parameters.items[p];
    chosen[p] = job->options.chosen ? job->options.chosen[p] : type_is_float(parameter->type);
    if (chosen[p] && !type_is_float(parameter->type))
      return fail(TK_ERROR_ARGUMENT, "%s: `%s` holds %s, and only a float has a gradient",
                  kernel->name, parameter->name, type_info[parameter->type].name);
    *(parameter->role == ROLE_OUTPUT ? &outputs : &inputs) += chosen[p];
    has_inout |= parameter->role == ROLE_INOUT;
  }
  if (has_inout || (inputs && outputs)) return TK_OK;
  return fail(TK_ERROR_ARGUMENT, "%s: a gradient needs a float %s, and %s", kernel->name,
              inputs ? "output" : "input", job->options.chosen ? "none is chosen" : "it has none");
}

static tk_status derive(Arena *arena, void *context) {
  GradientJob *job = context;
  const tk_program *program = job->kernel->program;
  Ir ir = {.arena = arena};
  const Kernel *kernel;
  bool chosen[MAX_PARAMETERS];
  TRY(check_given_types(job));
  TRY(check_at_some_types(job, &ir, &kernel));
  find_stand_ins(job, &ir, &kernel);
  TRY(choose_parameters(job, kernel, chosen));
  int64_t *sizes = NEW_ARRAY(arena, int64_t, kernel->sizes.count);
  for (int s = 0; s < kernel->sizes.count; s++)
    sizes[s] = job->options.sizes ? job->options.sizes[s] : -1;
  Gradient gradient =
      derive_gradient(&ir, &(GradientRequest){kernel, chosen, sizes, job->types, job->stands_in});

  tk_gradient_info *is = &job->made->is;
  tk_program_options options = {.struct_size = sizeof options,
                                .fast_math = program->fast_math,
                                .deterministic = program->deterministic};
  const char *name = arena_printf(arena, "<gradient of %s>", kernel->name);
  TRY(tk_program_create(gradient.source, name, &options, &is->program));
  for (int p = 0; p < gradient.origins.count; p++)
    job->made->origins[p] =
        (tk_origin){gradient.origins.items[p].parameter, gradient.origins.items[p].is_gradient};
  is->source = is->program->source.text;
  is->forward = tk_program_kernel_at(is->program, 0);
  is->backward = tk_program_kernel_at(is->program, 1);
  is->origins = job->made->origins;
  return TK_OK;
}

tk_status tk_gradient_create(const tk_kernel *kernel, const tk_gradient_options *options,
                             tk_gradient **gradient) {
  REQUIRE(gradient);
  *gradient = NULL;
  REQUIRE(kernel);
  GradientJob job = {.kernel = kernel};
  TRY(read_struct(&job.options, sizeof job.options, options, "tk_gradient_options"));
  job.made = calloc(1, sizeof *job.made);
  if (!job.made) return out_of_host_memory();
  tk_status status = with_arena(derive, &job);
  if (status == TK_OK)
    *gradient = job.made;
  else
    tk_gradient_destroy(job.made);
  return status;
}

const tk_gradient_info *tk_gradient_describe(const tk_gradient *gradient) { return &gradient->is; }

void tk_gradient_destroy(tk_gradient *gradient) {
  if (gradient) tk_program_destroy(gradient->is.program);
  free(gradient);
}
