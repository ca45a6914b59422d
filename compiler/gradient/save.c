// The backward kernel needs values of the forward one. Each is read from an output that holds it,
// saved as a further output, or worked out again, whichever is cheapest. Nothing far larger than
// the arguments is saved.
#include "compiler/gradient/derivation.h"

#include "compiler/check/check.h"
#include "compiler/ir/combiner.h"
#include "compiler/ir/range.h"

#include <math.h>

enum {
  UNKNOWN_SIZE = 1024,
  UNKNOWN_HEAD_SIZE = 128, // the terms of a batched product, such as attention's scores
  MOST_TIMES_THE_ARGUMENTS = 4,
};

// The bytes of memory traffic that take as long as one term of a reduction.
static const double TERM_ON_TENSOR_CORES = 1.0 / 75, TERM_ELSEWHERE = 0.5;

typedef enum { UNNEEDED, NEEDED, RECOMPUTED, SAVED, GIVEN } Fate;

typedef struct {
  Fate fate;
  bool is_worth_saving; // if it is needed
  bool is_costly;       // working it out again takes a reduction that is not worth saving
  bool is_operand;      // of a product on the tensor cores, for which the forward kernel stores it
  Type type;            // that it would be saved in
  const Tensor *input;  // of the backward kernel, if it is saved or given
} SaveChoice;

typedef struct {
  Derivation *d;
  const Kernel *forward;
  SaveChoice *choices; // by tensor number
  double argument_bytes;
  bool knows_sizes;
  int room; // for more saved values
} Saver;

static SaveChoice *choice_for(const Saver *s, const Tensor *tensor) {
  return &s->choices[tensor->number];
}

static const Expr *guessed_size(Rewrite *self, const Expr *expr) {
  const int64_t *sizes = self->context;
  if (expr->op != OP_SIZE) return NULL;
  return ir_integer(self->ir, sizes[expr->as.number] < 0 ? UNKNOWN_SIZE : sizes[expr->as.number]);
}

double likely_value(Derivation *d, const Expr *extent) {
  if (!is_size_expression(d->arena, extent)) return UNKNOWN_SIZE;
  Rewrite with = {d->ir, (void *)d->request->sizes, guessed_size, .done.arena = d->arena};
  return fmax(1, (double)rewrite(&with, extent)->range.low);
}

static double elements(const Saver *s, int rank, const Expr *const *shape) {
  double count = 1;
  for (int d = 0; d < rank; d++) count *= likely_value(s->d, shape[d]);
  return count;
}

static bool may_save(const Saver *s, const Variable *variable, Type type) {
  const Tensor *tensor = &variable->is;
  if (variable->is_compared || variable->is_displaced || variable->is_read_in_ranges ||
      (variable->traits & HAS_UNPROVEN_READ && !variable->is_wholly_read))
    return false;
  return elements(s, tensor->rank, tensor->shape) * type_info[type].bytes <=
         MOST_TIMES_THE_ARGUMENTS * s->argument_bytes;
}

// Of one element, in bytes of memory traffic that would take as long.
static double cost_of_reductions(const Saver *s, const Tensor *tensor) {
  Arena *arena = s->d->arena;
  if (tensor->kind == TENSOR_UPDATED) return tensor->is_slice ? 0 : INFINITY;
  ExprList nodes = walk_all(arena, &tensor->value, 1, outside_reductions, NULL);
  double cost = 0;
  FOR_EACH (node, nodes) {
    if (!is_reduction(*node)) continue;
    Contraction contraction = contraction_of(arena, *node);
    double terms = 1;
    for (const Expr *nest = *node; is_reduction(nest); nest = reduction_body(nest))
      terms *= likely_value(s->d, index_end(reduction_index(nest)));
    if (contraction.is_one && !s->knows_sizes) {
      // Scores and logits may be of any size.
      if (variable_of(tensor)->is_sensitive && tensor->rank > 1) terms = 1;
      if (contraction.is_batched) terms = fmin(terms, UNKNOWN_HEAD_SIZE);
    }
    cost += terms * (contraction.half == TYPE_COUNT ? TERM_ELSEWHERE : TERM_ON_TENSOR_CORES);
  }
  return cost;
}

// A product of 16-bit operands is saved in their type, as PyTorch would have it.
static Type type_to_save(const Saver *s, const Tensor *tensor, TensorList used) {
  if (tensor->kind == TENSOR_LET && is_search(tensor->value))
    for (Type type = TYPE_I8; type < TYPE_U32; type++)
      if (range_fits(tensor->value->range, type)) return type;
  if (tensor->type != TYPE_F32 || tensor->kind == TENSOR_UPDATED) return tensor->type;
  Type half = half_type_of(tensor->value);
  if (half != TYPE_COUNT && !variable_of(tensor)->saved_form) return half;
  if (variable_of(tensor)->is_sensitive) return TYPE_F32;
  half = contraction_of(s->d->arena, tensor->value).half;
  FOR_EACH (other, used)
    if (!tensor->value->nesting && (*other)->rank == tensor->rank &&
        variable_of(*other)->is_reduced && type_is_half(choice_for(s, *other)->type))
      half = choice_for(s, *other)->type;
  return half == TYPE_COUNT ? TYPE_F32 : half;
}

static void weigh(Saver *s, const Tensor *tensor) {
  SaveChoice *choice = choice_for(s, tensor);
  TensorList used = tensors_used_by(s->d->arena, tensor);
  choice->type = type_to_save(s, tensor, used);
  double cost = cost_of_reductions(s, tensor);
  bool multiplies = contraction_of(s->d->arena, without_rounding(tensor->value)).half != TYPE_COUNT;
  FOR_EACH (other, used) {
    choice->is_costly |= choice_for(s, *other)->is_costly;
    choice_for(s, *other)->is_operand |= multiplies;
  }
  bool pays = cost > 2 * type_info[choice->type].bytes || (cost > 0 && choice->is_costly);
  choice->is_worth_saving = pays && may_save(s, variable_of(tensor), choice->type);
  choice->is_costly = !choice->is_worth_saving && (choice->is_costly || cost > 0);
  if (tensor->parameter >= 0) choice->is_costly = false;
}

// A function of a value that nothing else needs is saved in its place: `rstd`, not the mean square.
static bool replaces_what_it_reads(const Saver *s, const Tensor *tensor, TensorList used) {
  double own = elements(s, tensor->rank, tensor->shape);
  FOR_EACH (other, used) {
    const SaveChoice *choice = choice_for(s, *other);
    if (choice->is_worth_saving && !choice->fate && !variable_of(*other)->stand_in &&
        (*other)->parameter < 0 && own <= elements(s, (*other)->rank, (*other)->shape))
      return !tensor->value->nesting &&
             may_save(s, variable_of(tensor), choice_for(s, tensor)->type);
  }
  return false;
}

// The backward kernel would store it again, for its own products.
static bool is_stored_anyway(const Saver *s, const Tensor *tensor) {
  const SaveChoice *choice = choice_for(s, tensor);
  return choice->is_operand && !choice->is_costly && tensor->kind == TENSOR_LET &&
         tensor->value->op == OP_CAST && tensor->value->as.target == choice->type &&
         may_save(s, variable_of(tensor), choice->type);
}

static void need(Saver *s, const Tensor *tensor) {
  SaveChoice *choice = choice_for(s, tensor);
  if (!choice->fate) choice->fate = NEEDED;
}

static bool is_result(const Saver *s, const Tensor *tensor) {
  return tensor->parameter >= 0 && s->forward->parameters.items[tensor->parameter].result == tensor;
}

static void decide(Saver *s, const Tensor *tensor) {
  const Variable *variable = variable_of(tensor);
  SaveChoice *choice = choice_for(s, tensor);
  TensorList used = tensors_used_by(s->d->arena, tensor);
  if (tensor->kind == TENSOR_INPUT || (is_result(s, tensor) && !variable->is_compared)) {
    choice->fate = GIVEN;
  } else if (variable->stand_in) {
    if (variable->stand_in->op != OP_READ) return;
    const Tensor *other = variable->stand_in->as.tensor;
    choice_for(s, other)->fate = variable_of(other)->must_be_saved ? SAVED : GIVEN;
  } else if (variable->must_be_saved) {
    choice->fate = SAVED;
  } else if ((s->room > 0 || tensor->kind == TENSOR_FINAL) &&
             (choice->is_worth_saving || is_stored_anyway(s, tensor) ||
              replaces_what_it_reads(s, tensor, used))) {
    choice->fate = SAVED;
    s->room--;
  } else {
    choice->fate = RECOMPUTED;
    FOR_EACH (other, used) need(s, *other);
  }
}

// An output that is a let's value, once the totals are 1, stands in for that let.
static void find_held_values(Saver *s) {
  Ir *ir = s->d->ir;
  Writer scratch = start_writing(s->d, s->forward);
  scratch.tidies = true;
  FOR_EACH (tensor, s->forward->tensors)
    set_image(&scratch, *tensor, variable_of(*tensor)->stand_in);
  FOR_EACH (parameter, s->forward->parameters) {
    const Tensor *output = parameter->result;
    if (!output || output->kind != TENSOR_DEFINED || type_is_f8(output->type)) continue;
    const Expr *value = copy_expression(&scratch, output->value);
    if (value->op == OP_CAST && value->as.target == output->type) value = value->args[0];
    if (value->op != OP_READ || value->as.tensor->kind != TENSOR_LET) continue;
    Variable *let = variable_of(value->as.tensor);
    if (let->must_be_saved && output->type == let->is.type && value == element_of(ir, &let->is) &&
        value->count == output->rank)
      FOR_EACH (tensor, s->forward->tensors)
        if (variable_of(*tensor)->stand_in == value)
          variable_of(*tensor)->stand_in = element_of(ir, output);
    bool is_exact = output->type == let->is.type || half_type_of(value) == output->type;
    if (value == element_of(ir, &let->is) && value->count == output->rank && !let->stand_in &&
        !let->must_be_saved && value->type == output->value->type &&
        (is_exact || (type_is_half(output->type) && !let->is_sensitive)))
      let->stand_in = element_of(ir, output);
  }
}

static void choose_fates(Saver *s) {
  const Kernel *forward = s->forward;
  FOR_EACH (parameter, forward->parameters)
    s->argument_bytes +=
        elements(s, parameter->rank, parameter->shape) * type_info[parameter->type].bytes;
  for (int i = 0; i < forward->sizes.count; i++) s->knows_sizes &= s->d->request->sizes[i] >= 0;
  FOR_EACH (tensor, forward->tensors)
    if ((*tensor)->kind == TENSOR_FINAL)
      *choice_for(s, *tensor) = (SaveChoice){.is_worth_saving = true, .type = (*tensor)->type};
    else if ((*tensor)->value && !(*tensor)->loop)
      weigh(s, *tensor);
  find_held_values(s);
  FOR_EACH (statement, s->d->backward.kernel->tensors) {
    TensorList used = tensors_used_by(s->d->arena, *statement);
    FOR_EACH (tensor, used) need(s, *tensor);
  }
  for (int i = forward->tensors.count - 1; i >= 0; i--)
    if (choice_for(s, forward->tensors.items[i])->fate == NEEDED)
      decide(s, forward->tensors.items[i]);
}

// A let's extent may be negative, and a parameter's may not.
static const Expr *const *declarable_shape(const Saver *s, const Tensor *tensor) {
  Ir *ir = s->d->ir;
  const Expr **shape = COPY_ARRAY(ir->arena, tensor->shape, tensor->rank);
  for (int d = 0; d < tensor->rank; d++) {
    bool is_declared = shape[d]->range.low >= 0;
    FOR_EACH (parameter, s->forward->parameters)
      for (int e = 0; e < parameter->rank; e++) is_declared |= parameter->shape[e] == shape[d];
    if (!is_declared) shape[d] = simple(ir, OP_MAX, shape[d], ir_integer(ir, 0));
  }
  return shape;
}

static bool is_saved_as_it_is(const Saver *s, const Tensor *tensor) {
  const Tensor declared = {.rank = tensor->rank, .shape = declarable_shape(s, tensor)};
  Type type = choice_for(s, tensor)->type;
  return (type == tensor->type || type == half_type_of(tensor->value)) &&
         !variable_of(tensor)->saved_form && tensor->kind == TENSOR_LET &&
         are_same_lists(tensor_axes(s->d->ir, tensor), tensor_axes(s->d->ir, &declared));
}

// Makes `tensor` an output. The let itself becomes that, unless the saved value differs from it.
static void write_saved(Saver *s, Writer *to, const Tensor *tensor, const char *name) {
  Ir *ir = s->d->ir;
  SaveChoice *choice = choice_for(s, tensor);
  Tensor saved = {.kind = TENSOR_INPUT,
                  .name = name,
                  .span = tensor->span,
                  .parameter = to->kernel->parameters.count,
                  .type = choice->type,
                  .rank = tensor->rank,
                  .shape = declarable_shape(s, tensor)};
  choice->input = &new_variable(s->d, saved)->is;
  const Expr *value = variable_of(tensor)->saved_form;
  if (!value) value = is_saved_as_it_is(s, tensor) ? tensor->value : element_of(ir, tensor);
  saved.kind = TENSOR_DEFINED;
  saved.indices = tensor_axes(ir, &saved);
  saved.value =
      simple_cast(ir, saved.type,
                  substitute_all(ir, copy_expression(to, value), saved.indices.items, saved.rank));
  to->loop = NULL;
  const Tensor *output = &write_statement(to, saved)->is;
  if (is_saved_as_it_is(s, tensor)) set_image(to, tensor, element_of(ir, output));
  PUSH(ir->arena, to->kernel->parameters,
       new_parameter(name, ROLE_OUTPUT, output->type, output->rank, output->shape, output));
}

static Kernel *forward_kernel(Saver *s, TakenNames *names) {
  Derivation *d = s->d;
  Writer to = start_writing(d, s->forward);
  TensorList late = {0};
  FOR_EACH (statement, s->forward->tensors) {
    const Tensor *tensor = *statement;
    bool is_saved = choice_for(s, tensor)->fate == SAVED;
    if (tensor->kind == TENSOR_INPUT)
      PUSH(d->arena, to.kernel->tensors, tensor);
    else if (is_saved && is_saved_as_it_is(s, tensor))
      write_saved(s, &to, tensor, take_name(names, tensor->name));
    else
      copy_statement(&to, tensor);
    if (!is_saved || is_saved_as_it_is(s, tensor)) continue;
    // A saved form reads the total, which may come later.
    if (variable_of(tensor)->saved_form)
      PUSH(d->arena, late, tensor);
    else
      write_saved(s, &to, tensor, take_name(names, JOIN(d->arena, tensor->name, "_saved")));
  }
  FOR_EACH (tensor, late)
    write_saved(s, &to, *tensor, take_name(names, JOIN(d->arena, (*tensor)->name, "_saved")));
  return finish_writing(&to);
}

static Kernel *backward_kernel(Saver *s) {
  Derivation *d = s->d;
  Writer to = start_writing(d, d->backward.kernel);
  to.tidies = true;
  FOR_EACH (tensor, s->forward->tensors) {
    SaveChoice *choice = choice_for(s, *tensor);
    Tensor given = {TENSOR_INPUT,
                    .name = (*tensor)->name,
                    .parameter = (*tensor)->parameter,
                    .type = (*tensor)->type,
                    .rank = (*tensor)->rank,
                    .shape = (*tensor)->shape};
    if (choice->fate == GIVEN) choice->input = &new_variable(d, given)->is;
    if (!choice->input) continue;
    const Expr *read = ir_read(d->ir, choice->input, tensor_axes(d->ir, *tensor).items);
    set_image(&to, *tensor, simple_cast(d->ir, type_info[(*tensor)->type].computed, read));
    PUSH(d->arena, to.kernel->tensors, choice->input);
  }
  FOR_EACH (tensor, s->forward->tensors) {
    const Expr *stand_in = variable_of(*tensor)->stand_in;
    Fate fate = choice_for(s, *tensor)->fate;
    if (fate && stand_in) set_image(&to, *tensor, copy_expression(&to, stand_in));
    if (fate == RECOMPUTED) copy_as_let(&to, *tensor);
  }
  FOR_EACH (tensor, d->backward.kernel->tensors) copy_statement(&to, *tensor);
  return finish_writing(&to);
}

KernelPair split_at_saved_values(Derivation *d, TakenNames *names) {
  const Kernel *forward = d->forward.kernel;
  Saver s = {d, forward, NEW_ARRAY(d->arena, SaveChoice, d->tensor_count), .knows_sizes = true,
             .room = MAX_PARAMETERS - 2 * forward->parameters.count};
  choose_fates(&s);
  KernelPair pair = {.forward = forward_kernel(&s, names)};
  pair.backward = backward_kernel(&s);
  return pair;
}
