#include "compiler/api/binding/bind.h"

#include "compiler/api/binding/axes.h"
#include "compiler/api/types.h"
#include "runtime/base/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

tk_status refuse(const Binding *binding, const char *format, ...) {
  char *what;
  va_list values;
  va_start(values, format);
  int length = vasprintf(&what, format, values);
  va_end(values);
  if (length < 0) return out_of_host_memory();
  tk_status status = fail(TK_ERROR_ARGUMENT, "%s: %s", binding->kernel->is.name, what);
  free(what);
  return status;
}

void binding_clear(Binding *binding) {
  const tk_kernel_info *kernel = &binding->kernel->is;
  for (int p = 0; p < kernel->parameter_count; p++) {
    binding->parameters[p].arg = NULL;
    binding->parameters[p].dynamic_strides = 0;
  }
  for (int s = 0; s < kernel->size_count; s++) binding->sizes[s] = (SizeState){.origin = NOT_KNOWN};
  for (int t = 0; t < kernel->type_variable_count; t++) binding->types[t] = TYPE_COUNT;
}

int find_name(const char *const *names, int count, const char *name) {
  while (count-- && strcmp(names[count], name) != 0) continue;
  return count;
}

// ---- Settings ----

static tk_status give_size(Binding *binding, int size, const tk_arg *arg) {
  int64_t value = arg->as.integer, *known = &binding->call.sizes[size];
  int16_t *origin = &binding->sizes[size].origin;
  if (value < 0)
    return refuse(binding, "size `%s` is given as %" PRId64 ", but a size is never negative",
                  arg->name, value);
  if (*origin != NOT_KNOWN && *known != value)
    return refuse(binding, "size `%s` is given as %" PRId64 ", but is already %" PRId64 "%s",
                  arg->name, value, *known, *origin == FROM_PLAN ? " in the plan" : "");
  *known = value;
  *origin = FROM_SETTING;
  return TK_OK;
}

static tk_status give_type(Binding *binding, int variable, const tk_arg *arg) {
  Type *known = &binding->types[variable];
  if (!is_type(arg->as.type))
    return refuse(binding, "`%s` is given as %d, which is no type", arg->name, arg->as.type);
  if (*known != TYPE_COUNT && *known != (Type)arg->as.type)
    return refuse(binding, "`%s` is given as %s, but is already %s", arg->name,
                  tk_type_name(arg->as.type), type_info[*known].name);
  *known = (Type)arg->as.type;
  return TK_OK;
}

static bool is_derived_size(const tk_kernel *kernel, const char *name) {
  const File *file = kernel->program->file;
  for (const Node *it = file->kernels.items[kernel->number].declared; it; it = it->next)
    if (it->kind == NODE_NAMED && strcmp(node_name(file, it), name) == 0) return true;
  return false;
}

static tk_status mark_size(Binding *binding, SizeState *size, const tk_arg *arg) {
  int mark = arg->kind == TK_ARG_STATIC ? MARK_STATIC : MARK_DYNAMIC;
  if (size->mark && size->mark != mark)
    return refuse(binding, "size `%s` is marked both static and dynamic", arg->name);
  size->mark = mark;
  size->dynamic = mark == MARK_DYNAMIC;
  if (arg->kind != TK_ARG_BOUNDS) return TK_OK;
  const tk_bounds *bounds = size->bounds = &arg->as.bounds;
  if (0 <= bounds->least && bounds->least <= bounds->most && bounds->most <= LARGEST_RUN_TIME_SIZE)
    return TK_OK;
  return refuse(binding,
                "size `%s` has the bounds %" PRId64 "..%" PRId64
                ", but they must be in order, and from 0 to 2^48",
                arg->name, bounds->least, bounds->most);
}

static tk_status read_named_setting(Binding *binding, const tk_arg *arg) {
  const tk_kernel_info *kernel = &binding->kernel->is;
  bool type = arg->kind == TK_ARG_TYPE;
  if (!arg->name) return refuse(binding, "a setting has no name");
  int found = type ? find_name(kernel->type_variables, kernel->type_variable_count, arg->name)
                   : find_name(kernel->sizes, kernel->size_count, arg->name);
  if (found < 0 && !binding->ignores_strangers && is_derived_size(binding->kernel, arg->name))
    return refuse(binding, "size `%s` is worked out from other sizes, and cannot be given",
                  arg->name);
  if (found < 0)
    return binding->ignores_strangers
               ? TK_OK
               : refuse(binding, "there is no %s `%s` in %s", type ? "type variable" : "size",
                        arg->name, kernel->signature);
  if (type) return give_type(binding, found, arg);
  if (arg->kind == TK_ARG_SIZE) return give_size(binding, found, arg);
  return mark_size(binding, &binding->sizes[found], arg);
}

static tk_status read_setting(Binding *binding, const tk_arg *arg) {
  Workspace *workspace = &binding->workspace;
  switch (arg->kind) {
  case TK_ARG_SIZE:
  case TK_ARG_TYPE:
  case TK_ARG_STATIC:
  case TK_ARG_BOUNDS:
  case TK_ARG_DYNAMIC: return read_named_setting(binding, arg);
  case TK_ARG_WORKSPACE:
    workspace->given = true;
    workspace->data = arg->as.workspace.data;
    workspace->bytes = arg->as.workspace.bytes;
    return TK_OK;
  case TK_ARG_ALLOCATOR:
    workspace->allocate = arg->as.allocator.allocate;
    workspace->context = arg->as.allocator.context;
    return TK_OK;
  case TK_ARG_COMPILE_HOOK: binding->compile_hook = arg->as.hook.call ? arg : NULL; return TK_OK;
  case TK_ARG_DITHER: binding->dither = (uint64_t)arg->as.integer; return TK_OK;
  case TK_ARG_INTERRUPT: binding->interrupt = arg; return TK_OK;
  default: return refuse(binding, "%d is no kind of argument", (int)arg->kind);
  }
}

tk_status sort_arguments(Binding *binding, const tk_arg *args, int count) {
  int values = 0, parameters = binding->kernel->is.parameter_count;
  if (count < 0 || (count && !args))
    return refuse(binding, "there is no array of %d arguments", count);
  for (const tk_arg *arg = args; count--; arg++) {
    if ((unsigned)arg->kind > TK_ARG_BOOL)
      TRY(read_setting(binding, arg));
    else if (values++ < parameters && arg->kind != TK_ARG_NONE)
      binding->parameters[values - 1].arg = arg;
  }
  if (values <= parameters) return TK_OK;
  return refuse(binding, "%d arguments came for the %d parameters of %s", values, parameters,
                binding->kernel->is.signature);
}

// ---- Ranks and types ----

static tk_status read_shape(Binding *binding, int p, const DLTensor *tensor) {
  const Declaration *parameter = &binding->kernel->parameters[p];
  const char *name = parameter->is.name;
  int rank = parameter->is.rank;
  bool has_axes = parameter->is.axes_dimension >= 0;
  if (!has_axes && tensor->ndim != rank)
    return refuse(binding, "`%s` must have rank %d, but has rank %d", name, rank, tensor->ndim);
  if (has_axes && (tensor->ndim < rank - 1 || tensor->ndim > MAX_RANK))
    return refuse(binding, "`%s` must have a rank from %d to %d, but has rank %d", name, rank - 1,
                  MAX_RANK, tensor->ndim);
  if (tensor->ndim && !tensor->shape) return refuse(binding, "the shape of `%s` is null", name);
  for (int d = 0; d < tensor->ndim; d++)
    if (tensor->shape[d] < 0)
      return refuse(binding, "dimension %d of `%s` is negative: %" PRId64, d, name,
                    tensor->shape[d]);
  binding->call.operands[p] = operand_of(tensor);
  if (has_axes) TRY(bind_axes(binding, p));
  for (int d = 0; d < rank; d++) {
    int size = parameter->dimensions[d].size;
    if (size >= 0 && binding->sizes[size].origin == NOT_KNOWN && is_input(&parameter->is)) {
      binding->sizes[size].origin = p;
      binding->call.sizes[size] = bound_extent(binding, p, d);
    }
  }
  return TK_OK;
}

static tk_status read_tensor(Binding *binding, int p) {
  const tk_parameter *parameter = declared(binding, p);
  const tk_arg *arg = binding->parameters[p].arg;
  if (arg->kind != TK_ARG_TENSOR || !arg->as.tensor)
    return refuse(binding, "`%s` must be a tensor, but is %s", parameter->name,
                  arg->kind == TK_ARG_TENSOR ? "null" : "a scalar");
  DLDataType dtype = arg->as.tensor->dtype;
  tk_type type = tk_type_from_dlpack(dtype), wanted = parameter->type;
  if (type == TK_NO_TYPE)
    return refuse(binding, "`%s` has a type that tkc lacks: DLPack code %d, %d bits, %d lanes",
                  parameter->name, dtype.code, dtype.bits, dtype.lanes);
  int variable = parameter->type_variable;
  if (variable >= 0) {
    if (binding->types[variable] == TYPE_COUNT && is_input(parameter))
      binding->types[variable] = (Type)type;
    wanted = binding->types[variable] == TYPE_COUNT ? type : (tk_type)binding->types[variable];
  }
  if (type != wanted)
    return refuse(binding, "`%s` must be %s%s%s, but is %s", parameter->name,
                  variable < 0 ? "" : binding->kernel->is.type_variables[variable],
                  variable < 0 ? "" : " = ", tk_type_name(wanted), tk_type_name(type));
  return read_shape(binding, p, arg->as.tensor);
}

static tk_status read_scalar(Binding *binding, int p) {
  Bound *bound = &binding->parameters[p];
  const char *name = declared(binding, p)->name;
  tk_arg_kind kind = bound->arg->kind;
  if (kind == TK_ARG_TENSOR) return refuse(binding, "`%s` must be a scalar, but is a tensor", name);
  if (bound->type == TYPE_COUNT) return TK_OK;
  Type from = kind == TK_ARG_FLOAT ? TYPE_F64 : kind == TK_ARG_INT ? TYPE_I64 : TYPE_BOOL;
  bound->scalar = kind == TK_ARG_FLOAT ? (Value){.real = bound->arg->as.real}
                                       : (Value){.integer = bound->arg->as.integer};
  if (convert_value(&bound->scalar, from, bound->type) != TK_OK)
    return refuse(binding, "scalar `%s`: %s", name, failure_message());
  if (type_is_float(bound->type) && isinf(bound->scalar.real) &&
      !(from == TYPE_F64 && isinf(bound->arg->as.real)))
    return refuse(binding, "scalar `%s` does not fit in %s", name, type_info[bound->type].name);
  binding->call.operands[p] = (Operand){0};
  value_store(&binding->call.operands[p].scalar, type_info[bound->type].computed, bound->scalar);
  return TK_OK;
}

tk_status bind_scalars(Binding *binding) {
  for (int p = 0; p < binding->kernel->is.parameter_count; p++)
    if (binding->parameters[p].arg && declared(binding, p)->role == TK_SCALAR)
      TRY(read_scalar(binding, p));
  return TK_OK;
}

static tk_status read_values(Binding *binding) {
  int count = binding->kernel->is.parameter_count;
  for (int p = 0; p < count; p++)
    if (binding->parameters[p].arg && declared(binding, p)->role != TK_SCALAR)
      TRY(read_tensor(binding, p));
  for (int p = 0; p < count; p++) {
    const tk_parameter *parameter = declared(binding, p);
    int variable = parameter->type_variable;
    binding->parameters[p].type = variable < 0 ? (Type)parameter->type : binding->types[variable];
  }
  return bind_scalars(binding);
}

// ---- Sizes ----

// 0 or 1, or 2 for anything that is not linear.
static int degree_in(Formula formula, int size) {
  uint8_t degrees[MAX_FORMULA_DEPTH];
  int depth = 0, top = 0;
  for (const FormulaStep *step = formula.steps; step < formula.steps + formula.count; step++) {
    if (step->op <= FORMULA_STRIDE) {
      degrees[depth++] = top;
      top = step->op == FORMULA_SIZE && step->value == size;
    } else if (depth) {
      int left = degrees[--depth], sum = left + top;
      if (step->op == FORMULA_ADD || step->op == FORMULA_SUBTRACT)
        top = left > top ? left : top;
      else
        top = sum > (step->op == FORMULA_MULTIPLY) ? 2 : sum;
    }
  }
  return top;
}

int unknown_size(Formula formula, const SizeState *sizes) {
  int unknown = -1;
  for (int i = 0; i < formula.count; i++) {
    FormulaStep step = formula.steps[i];
    if (step.op == FORMULA_SIZE && sizes[step.value].origin == NOT_KNOWN && step.value != unknown) {
      if (unknown >= 0) return -2;
      unknown = (int)step.value;
    }
  }
  return unknown;
}

int solvable_size(Formula formula, const SizeState *sizes) {
  int size = unknown_size(formula, sizes);
  return size >= 0 && degree_in(formula, size) == 1 ? size : -1;
}

// Two points give the line. A dimension that does not vary with the size says nothing of it.
static tk_status solve_dimension(Binding *binding, int p, int d, bool *solved) {
  Formula formula = binding->kernel->parameters[p].dimensions[d].formula;
  int size = solvable_size(formula, binding->sizes);
  if (size < 0) return TK_OK;
  int64_t *value = &binding->call.sizes[size], extent = bound_extent(binding, p, d);
  *value = 0;
  __int128 base = formula_value(formula, &binding->call);
  *value = 1;
  __int128 slope = formula_value(formula, &binding->call) - base;
  if (!slope) return TK_OK;
  __int128 answer = (extent - base) / slope;
  if (answer < 0 || answer > INT64_MAX || base + answer * slope != extent)
    return refuse(binding,
                  "dimension %d of `%s` must be %s, but is %" PRId64 ", which no size `%s` gives",
                  d, declared(binding, p)->name, declared(binding, p)->dimensions[d], extent,
                  binding->kernel->is.sizes[size]);
  *value = (int64_t)answer;
  binding->sizes[size].origin = p;
  *solved = true;
  return TK_OK;
}

static int first_unknown_size(const Binding *binding) {
  for (int s = 0; s < binding->kernel->is.size_count; s++)
    if (binding->sizes[s].origin == NOT_KNOWN) return s;
  return -1;
}

// read_shape has already taken the dimensions that are a size alone.
static tk_status solve_sizes(Binding *binding) {
  for (bool solved = true; solved && first_unknown_size(binding) >= 0;) {
    solved = false;
    for (int p = 0; p < binding->kernel->is.parameter_count; p++)
      if (binding->parameters[p].arg && is_input(declared(binding, p)))
        for (int d = 0; d < declared(binding, p)->rank; d++)
          TRY(solve_dimension(binding, p, d, &solved));
  }
  return TK_OK;
}

// Adds to the thread's message the value of each size in `formula`, and where it came from.
static tk_status explain_sizes(const Binding *binding, Formula formula, tk_status status) {
  enum { EXPLAINED = 6 };
  int told[EXPLAINED], count = 0;
  for (int i = 0; i < formula.count && count < EXPLAINED; i++) {
    int size = (int)formula.steps[i].value, seen = 0;
    while (seen < count && told[seen] != size) seen++;
    if (formula.steps[i].op != FORMULA_SIZE || seen < count) continue;
    told[count++] = size;
    int origin = binding->sizes[size].origin;
    const char *how = origin >= 0           ? "from "
                      : origin == FROM_PLAN ? "fixed by the plan"
                                            : "as given";
    status = fail(status, "%s; %s = %" PRId64 " %s%s", failure_message(),
                  binding->kernel->is.sizes[size], binding->call.sizes[size], how,
                  origin >= 0 ? declared(binding, origin)->name : "");
  }
  return status;
}

static tk_status refuse_dimension(const Binding *binding, int p, int d, int64_t wanted) {
  const tk_parameter *parameter = declared(binding, p);
  const char *name = parameter->name, *text = parameter->dimensions[d];
  Formula formula = binding->kernel->parameters[p].dimensions[d].formula;
  tk_status status;
  if (wanted == INT64_MAX)
    status = refuse(binding, "dimension %d of `%s`, %s, is too large", d, name, text);
  else if (wanted < 0)
    status = refuse(binding, "dimension %d of `%s`, %s, would be negative: %" PRId64, d, name, text,
                    wanted);
  else if (formula.count == 1 && formula.steps->op == FORMULA_CONSTANT)
    status = refuse(binding, "dimension %d of `%s` must be %s, but is %" PRId64, d, name, text,
                    bound_extent(binding, p, d));
  else
    status = refuse(binding, "dimension %d of `%s` must be %s = %" PRId64 ", but is %" PRId64, d,
                    name, text, wanted, bound_extent(binding, p, d));
  return explain_sizes(binding, formula, status);
}

static tk_status check_dimensions(const Binding *binding) {
  bool all_known = first_unknown_size(binding) < 0;
  for (int p = 0; p < binding->kernel->is.parameter_count; p++) {
    const Declaration *parameter = &binding->kernel->parameters[p];
    const DLTensor *tensor = bound_tensor(binding, p);
    for (int d = 0; d < parameter->is.rank; d++) {
      const Dimension *dimension = &parameter->dimensions[d];
      if (!all_known && unknown_size(dimension->formula, binding->sizes) != -1) continue;
      int64_t wanted = dimension->size >= 0 ? binding->call.sizes[dimension->size]
                                            : formula_value(dimension->formula, &binding->call);
      if (wanted < 0 || wanted == INT64_MAX || (tensor && bound_extent(binding, p, d) != wanted))
        return refuse_dimension(binding, p, d, wanted);
    }
  }
  return TK_OK;
}

typedef struct {
  const Binding *binding;
  const SizeRule *rule;
  int64_t found, wanted;
} Breach;

static tk_status report_breach(Arena *arena, void *context) {
  const Breach *breach = context;
  const SizeRule *rule = breach->rule;
  const char *what = breach->found == INT64_MAX || breach->wanted == INT64_MAX
                         ? JOIN(arena, rule->what, ", which is too large")
                     : rule->wanted.count ? arena_printf(arena, "%s = %" PRId64 ", but is %" PRId64,
                                                         rule->what, breach->wanted, breach->found)
                                          : arena_printf(arena, "%s would be negative: %" PRId64,
                                                         rule->what, breach->found);
  return fail(TK_ERROR_ARGUMENT, "%s",
              source_error(arena, &breach->binding->kernel->program->source, rule->span, what));
}

static tk_status check_rules(const Binding *binding) {
  FOR_EACH (rule, binding->kernel->summary->rules) {
    if (unknown_size(rule->found, binding->sizes) != -1 ||
        unknown_size(rule->wanted, binding->sizes) != -1)
      continue;
    int64_t found = formula_value(rule->found, &binding->call),
            wanted = formula_value(rule->wanted, &binding->call);
    if (found == INT64_MAX || (rule->wanted.count ? found != wanted : found < 0))
      return with_arena(report_breach, &(Breach){binding, rule, found, wanted});
  }
  return TK_OK;
}

tk_status bind_sorted(Binding *binding) {
  TRY(read_values(binding));
  TRY(solve_sizes(binding));
  TRY(check_rules(binding));
  for (int s = 0; s < binding->kernel->is.size_count; s++)
    if (binding->sizes[s].bounds && binding->sizes[s].origin != NOT_KNOWN)
      TRY(require_within(binding, s, *binding->sizes[s].bounds));
  return check_dimensions(binding);
}

tk_status bind_arguments(Binding *binding, const tk_arg *args, int count) {
  TRY(sort_arguments(binding, args, count));
  return bind_sorted(binding);
}

tk_status require_types(const Binding *binding) {
  for (int t = 0; t < binding->kernel->is.type_variable_count; t++)
    if (binding->types[t] == TYPE_COUNT)
      return refuse(binding, "type variable `%s` is not given, and no input tensor decides it",
                    binding->kernel->is.type_variables[t]);
  return TK_OK;
}

tk_status require_sizes(const Binding *binding) {
  int size = first_unknown_size(binding);
  if (size < 0) return TK_OK;
  return refuse(binding, "size `%s` is not given, and no input's shape decides it",
                binding->kernel->is.sizes[size]);
}

tk_status require_parameters(const Binding *binding, unsigned roles) {
  for (int p = 0; p < binding->kernel->is.parameter_count; p++)
    if (!binding->parameters[p].arg && roles & ROLE_BIT(declared(binding, p)->role))
      return refuse(binding, "the argument `%s` is missing", declared(binding, p)->name);
  return TK_OK;
}

tk_status require_within(const Binding *binding, int size, tk_bounds bounds) {
  int64_t value = binding->call.sizes[size];
  if (bounds.least <= value && value <= bounds.most) return TK_OK;
  return refuse(binding, "size `%s` is %" PRId64 ", outside its bounds %" PRId64 "..%" PRId64,
                binding->kernel->is.sizes[size], value, bounds.least, bounds.most);
}

SizeState *keep_sizes(Arena *arena, const Binding *binding) {
  SizeState *sizes = COPY_ARRAY(arena, binding->sizes, binding->kernel->is.size_count);
  for (int s = 0; s < binding->kernel->is.size_count; s++)
    if (sizes[s].bounds) sizes[s].bounds = COPY_ARRAY(arena, sizes[s].bounds, 1);
  return sizes;
}
