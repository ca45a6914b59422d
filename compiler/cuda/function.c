#include "compiler/cuda/function.h"

#include "compiler/cuda/printer.h"
#include "compiler/ir/formula.h"
#include "compiler/ir/print.h"

static void print_heading(Compilation *c, LaunchList launches, int number, Text *text) {
  const Launch *launch = &launches.items[number];
  const Function *function = &launch->function;
  text_printf(text, "// %s", c->kernel->name);
  if (launches.count > 1) text_printf(text, ", launch %d of %d", number + 1, launches.count);
  text_printf(text, ": %s.\n// Launch ", launch->is.words);
  print_expr(text, c->kernel, function->blocks);
  text_printf(text, " block%s of %d threads", is_integer(function->blocks, 1) ? "" : "s",
              function->threads);
  if (function->shared_bytes)
    text_printf(text, ", with %d bytes of dynamic shared memory", function->shared_bytes);
  text_printf(text, ".%s\n", function->arch_specific ? " It needs sm_90a." : "");
  FOR_EACH (repeat, launch->repeats) {
    text_printf(text, "// Repeat the %d launches from here, for each `%s` from 0 to below ",
                repeat->launches, repeat->stage->pass->as.given->name);
    print_expr(text, c->kernel, repeat->stage->passes);
    text_add(text, ".\n");
  }
}

static void describe_buffer(Compilation *c, const Buffer *buffer, Text *text) {
  const Tensor *tensor = buffer->first;
  text_add(text, buffer->parameter < 0 ? " // scratch [" : " // [");
  for (int i = 0; i < tensor->rank; i++) {
    text_add(text, i ? ", " : "");
    print_expr(text, c->kernel, tensor->shape[i]);
  }
  for (int i = 0; buffer->strides && i < tensor->rank; i++) {
    text_add(text, i ? ", " : "] with strides [");
    print_expr(text, c->kernel, buffer->strides[i]);
  }
  text_printf(text, "], aligned to %d bytes", buffer->alignment);
}

static void print_parameter(Compilation *c, const Argument *argument, const char *end, Text *text) {
  if (argument->view) {
    text_printf(text, "const __grid_constant__ tk::TensorMap %s%s", argument->name, end);
  } else if (argument->buffer) {
    // __restrict__ would let the CUDA compiler move an access across a barrier.
    text_printf(text, "%s%s *%s%s%s", argument->written ? "" : "const ",
                type_info[argument->buffer->first->type].cuda,
                argument->contended ? "" : "__restrict__ ", argument->name, end);
    describe_buffer(c, argument->buffer, text);
  } else if (argument->value) {
    text_printf(text, "%s %s%s", type_info[argument->value->type].cuda, argument->name, end);
    const Expr *formula =
        argument->value->op == OP_GIVEN ? argument->value->as.given->formula : NULL;
    if (formula) text_add(text, " // ");
    if (formula) print_expr(text, c->kernel, formula);
  } else {
    text_printf(text, "int *%s%s // left alone unless there is one", argument->name, end);
  }
}

static PlanArgument plan_argument(Compilation *c, const Argument *argument) {
  PlanArgument planned = {.kind = argument->kind};
  if (argument->kind == ARGUMENT_TENSOR) planned.parameter = argument->buffer->parameter;
  if (argument->kind == ARGUMENT_SCALAR) planned.parameter = argument->value->as.number;
  if (argument->kind == ARGUMENT_INTEGER) planned.value = formula_of(c->arena, argument->value);
  if (argument->kind == ARGUMENT_SCRATCH)
    planned.value = formula_of(c->arena, argument->buffer->scratch_offset);
  if (argument->view) planned.map = view_map(c->ir, argument->view);
  return planned;
}

static const PlanLoop *plan_loops(Compilation *c, const Launch *launch) {
  LIST(PlanLoop) loops = {0};
  FOR_EACH (repeat, launch->repeats)
    PUSH(c->arena, loops,
         (PlanLoop){repeat->launches, repeat->stage->pass->as.given->depth,
                    formula_of(c->arena, repeat->stage->passes)});
  return loops.items;
}

PlanLaunch cuda_function(Compilation *c, LaunchList launches, int number, Text *text) {
  const Launch *launch = &launches.items[number];
  const Function *function = &launch->function;
  Names *names = names_create(c->arena);
  Signature signature = find_signature(c, function, names);
  print_heading(c, launches, number, text);
  text_printf(text, "extern \"C\" __global__ void __launch_bounds__(%d", function->threads);
  if (function->resident_blocks) text_printf(text, ", %d", function->resident_blocks);
  if (function->cluster) text_printf(text, ") __cluster_dims__(%d", function->cluster);
  text_printf(text, ") %s(\n", launch->symbol);
  PlanArgument *arguments = NEW_ARRAY(c->arena, PlanArgument, signature.count);
  for (int i = 0; i < signature.count; i++) {
    text_add(text, "    ");
    print_parameter(c, &signature.items[i], i + 1 < signature.count ? "," : "", text);
    text_add(text, "\n");
    arguments[i] = plan_argument(c, &signature.items[i]);
  }
  text_add(text, ") {\n");
  cuda_body(&(Printer){text, names, &signature}, function->body, 1);
  text_add(text, "}\n");
  return (PlanLaunch){.symbol = launch->symbol,
                      .is = launch->is,
                      .loops = plan_loops(c, launch),
                      .loop_count = launch->repeats.count,
                      .blocks = formula_of(c->arena, function->blocks),
                      .most_blocks = function->most_blocks
                                         ? formula_of(c->arena, function->most_blocks)
                                         : (Formula){0},
                      .threads = function->threads,
                      .shared_bytes = function->shared_bytes,
                      .cluster = function->cluster,
                      .starts_early = launch->starts_early,
                      .arguments = arguments,
                      .argument_count = signature.count};
}
