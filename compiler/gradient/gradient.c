#include "compiler/gradient/derivation.h"

#include "compiler/gradient/source.h"
#include "compiler/ir/roots.h"
#include "compiler/transform/padding.h"

#include <string.h>

// Each loop is replayed inside those around it, so the source grows faster than their depth.
enum { MOST_STATEMENTS = 1024, MOST_LOOPS = 128, DEEPEST_LOOP = 8 };

void refuse_gradient(Derivation *d, Span span, const char *why) {
  const Kernel *kernel = d->request->kernel;
  const char *message =
      arena_printf(d->arena, "kernel '%s' has no gradient, since %s", kernel->name, why);
  arena_abandon(d->arena, fail(TK_ERROR_PROGRAM, "%s",
                               source_error(d->arena, kernel->source, span, message)));
}

static void refuse_past_limit(Derivation *d, Span span, const char *what, int count, int limit) {
  if (count > limit)
    refuse_gradient(d, span, arena_printf(d->arena, "%s than the limit of %d", what, limit));
}

static void refuse_large_kernels(Derivation *d) {
  int statements = 0, loops = 0;
  FOR_EACH (each, d->request->kernel->tensors) {
    const Tensor *tensor = *each;
    for (const ForLoop *loop = tensor->loop; loop && loop->first == tensor->number;
         loop = loop->outer)
      loops++;
    if (!tensor->value) continue;
    int depth = tensor->loop ? tensor->loop->depth + 1 : 0;
    refuse_past_limit(d, tensor->span, "it has more statements", ++statements, MOST_STATEMENTS);
    refuse_past_limit(d, tensor->span, "it has more loops", loops, MOST_LOOPS);
    refuse_past_limit(d, tensor->span, "its loops nest deeper", depth, DEEPEST_LOOP);
  }
}

static void refuse_inouts(Derivation *d) {
  const Kernel *kernel = d->request->kernel;
  for (int p = 0; p < kernel->parameters.count; p++) {
    const Parameter *parameter = &kernel->parameters.items[p];
    if (parameter->role != ROLE_INOUT) continue;
    Span span = parameter->span;
    for (int i = kernel->tensors.count - 1; i >= 0; i--)
      if (kernel->tensors.items[i]->parameter == p && kernel->tensors.items[i]->value)
        span = kernel->tensors.items[i]->span;
    refuse_gradient(
        d, span,
        arena_printf(d->arena, "'%s' is an inout, whose old values are lost", parameter->name));
  }
}

// The backward kernel keeps a loop's states in tensors, whose shapes are sizes.
static void refuse_open_loops(Derivation *d) {
  FOR_EACH (tensor, d->request->kernel->tensors) {
    const ForLoop *loop = (*tensor)->value ? (*tensor)->loop : NULL;
    for (; loop; loop = loop->outer) {
      ExprList nodes = walk_all(d->arena, (const Expr *[]){loop->low, loop->end}, 2, NULL, NULL);
      FOR_EACH (node, nodes)
        if ((*node)->op == OP_READ || (*node)->op == OP_SCALAR)
          refuse_gradient(d, (*tensor)->span,
                          arena_printf(d->arena,
                                       "the bounds of the loop over '%s', which is around this "
                                       "statement, are not made of sizes; declare the count in the "
                                       "kernel's brackets, as a size",
                                       loop->name));
    }
  }
}

Parameter new_parameter(const char *name, Role role, Type type, int rank, const Expr *const *shape,
                        const Tensor *result) {
  return (Parameter){.name = name,
                     .role = role,
                     .type = type,
                     .type_variable = -1,
                     .axes = -1,
                     .rank = rank,
                     .shape = shape,
                     .result = result};
}

// By the forward kernel's parameters: whether the backward one reads it.
static bool *find_read_parameters(Derivation *d, KernelPair pair) {
  bool *is_read = NEW_ARRAY(d->arena, bool, pair.forward->parameters.count);
  FOR_EACH (tensor, pair.backward->tensors) {
    ExprList roots = statement_roots(d->arena, *tensor);
    ExprList nodes = walk_all(d->arena, roots.items, roots.count, NULL, NULL);
    FOR_EACH (node, nodes)
      if ((*node)->op == OP_SCALAR) is_read[(*node)->as.number] = true;
    TensorList used = tensors_used_by(d->arena, *tensor);
    FOR_EACH (input, used)
      if ((*input)->kind == TENSOR_INPUT && !variable_of(*input)->is_gradient)
        is_read[(*input)->parameter] = true;
  }
  return is_read;
}

// A name in brackets is a type variable only if some parameter has that type.
static void keep_type_variables(Derivation *d, const Kernel *forward, bool *is_read) {
  for (int v = 0; v < forward->type_variables.count; v++) {
    int first = -1;
    bool is_kept = false;
    for (int p = d->request->kernel->parameters.count - 1; p >= 0; p--) {
      if (forward->parameters.items[p].type_variable != v) continue;
      first = p;
      is_kept |= is_read[p] || d->request->chosen[p];
    }
    is_read[first] |= !is_kept;
  }
}

// A gradient that has `...M` takes those axes from an input.
static void keep_axes(Derivation *d, const Kernel *forward, bool *is_read) {
  const Parameter *parameters = forward->parameters.items;
  const bool *chosen = d->request->chosen;
  int count = d->request->kernel->parameters.count;
  for (int p = 0; p < count; p++) {
    if (!chosen[p] || parameters[p].role == ROLE_OUTPUT || parameters[p].axes < 0) continue;
    bool is_given = false;
    for (int q = 0; q < count; q++) {
      const Parameter *other = &parameters[q];
      is_given |= (is_read[q] || (chosen[q] && other->role == ROLE_OUTPUT)) && other->axes >= 0 &&
                  other->shape[other->axes] == parameters[p].shape[parameters[p].axes];
    }
    is_read[p] |= !is_given;
  }
}

// The outputs' gradients, then what it reads of the forward kernel's, then the inputs' gradients.
static void declare_backward(Derivation *d, KernelPair pair, TakenNames *names,
                             Gradient *gradient) {
  const Kernel *forward = pair.forward;
  Kernel *backward = pair.backward;
  const Parameter *with_results = backward->parameters.items;
  bool *is_read = find_read_parameters(d, pair);
  keep_type_variables(d, forward, is_read);
  keep_axes(d, forward, is_read);
  backward->parameters.items = NULL;
  backward->parameters.count = backward->parameters.capacity = 0;
  int(*places)[2] = arena_alloc(d->arena, sizeof *places * (size_t)forward->parameters.count);
  enum { GIVEN_GRADIENTS, VALUES, WANTED_GRADIENTS };
  for (int group = GIVEN_GRADIENTS; group <= WANTED_GRADIENTS; group++)
    for (int p = 0; p < forward->parameters.count; p++) {
      Parameter parameter = forward->parameters.items[p];
      bool is_chosen = p < d->request->kernel->parameters.count && d->request->chosen[p];
      bool is_output = parameter.role == ROLE_OUTPUT, is_gradient = group != VALUES;
      if (is_gradient ? !is_chosen || is_output != (group == GIVEN_GRADIENTS) : !is_read[p])
        continue;
      if (is_gradient) parameter.name = take_name(names, JOIN(d->arena, "d", parameter.name));
      parameter.role = group == WANTED_GRADIENTS ? ROLE_OUTPUT
                       : is_output               ? ROLE_INPUT
                                                 : parameter.role;
      parameter.result = group == WANTED_GRADIENTS ? with_results[p].result : NULL;
      places[p][is_gradient] = backward->parameters.count;
      PUSH(d->arena, backward->parameters, parameter);
      PUSH(d->arena, gradient->origins, (Origin){p, is_gradient});
    }
  FOR_EACH (tensor, backward->tensors) {
    Variable *input = variable_of(*tensor);
    if (input->is.kind == TENSOR_INPUT)
      input->is.parameter = places[input->is.parameter][input->is_gradient];
  }
}

static const char *printed(Derivation *d, KernelPair pair) {
  const GradientRequest *request = d->request;
  const Kernel *kernel = request->kernel;
  Text text = {.arena = d->arena};
  SourceStyle style = {.scalars = kernel->parameters.items, .axes.arena = d->arena};
  for (int v = 0; v < kernel->type_variables.count; v++) {
    const char *name = kernel->type_variables.items[v];
    if (request->stands_in[v]) style.type_names[request->types[v]] = name;
    text_printf(&text, "# Derived for %s = %s.\n", name,
                request->stands_in[v] ? "f16, bf16 or f32" : type_info[request->types[v]].name);
  }
  pair.forward->name = JOIN(d->arena, kernel->name, "_forward");
  pair.backward->name = JOIN(d->arena, kernel->name, "_backward");
  print_source(&text, d->ir, pair.forward, &style);
  text_add(&text, "\n");
  FOR_EACH (of, kernel->parameters)
    memcpy(axis_names(&style, JOIN(d->arena, "d", of->name), of->rank),
           axis_names(&style, of->name, of->rank), sizeof(const char *) * MAX_RANK);
  print_source(&text, d->ir, pair.backward, &style);
  return text_string(&text);
}

static TakenNames declared_names(Arena *arena, const Kernel *kernel) {
  TakenNames names = {.taken.arena = arena};
  FOR_EACH (size, kernel->sizes) take_name(&names, *size);
  FOR_EACH (variable, kernel->type_variables) take_name(&names, *variable);
  FOR_EACH (parameter, kernel->parameters) take_name(&names, parameter->name);
  return names;
}

static void pad_images(Derivation *d) {
  GradientRequest *request = COPY_ARRAY(d->arena, d->request, 1);
  request->kernel = name_padded_images(d->ir, request->kernel);
  if (!request->kernel) return;
  d->request = request;
  d->tensor_count = request->kernel->tensors.count;
}

Gradient derive_gradient(Ir *ir, const GradientRequest *request) {
  Arena *arena = ir->arena;
  const Kernel *kernel = request->kernel;
  Derivation *d = NEW(arena, Derivation);
  *d = (Derivation){arena,
                    ir,
                    request,
                    kernel->tensors.count,
                    .traits.arena = arena,
                    .activity.arena = arena,
                    .parameters = NEW_ARRAY(arena, Variable *, kernel->parameters.count)};
  TakenNames names = declared_names(arena, kernel);
  Gradient gradient = {0};

  refuse_inouts(d);
  refuse_large_kernels(d);
  refuse_open_loops(d);
  pad_images(d);
  write_normal_form(d);
  find_shifts(d);
  find_homogeneities(d);
  find_activity(d);
  find_sensitive_tensors(d);
  write_adjoints(d);
  normalise_totals(d);
  KernelPair pair = split_at_saved_values(d, &names);
  pair.forward = tidied_forward(d, pair.forward);
  pair.backward = tidied_backward(d, pair.backward);
  declare_backward(d, pair, &names, &gradient);
  gradient.source = printed(d, pair);
  return gradient;
}
