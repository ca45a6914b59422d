// Generated code for people and for other builds. None of it needs a GPU.
#include "compiler/api/aim.h"
#include "compiler/api/aot/export.h"
#include "compiler/api/binding/memory.h"
#include "compiler/api/binding/widen.h"
#include "compiler/api/json.h"
#include "compiler/api/records/follow.h"
#include "compiler/cuda/unit.h"
#include "compiler/ir/print.h"
#include "runtime/cache.h"
#include "runtime/cubin.h"

#include <stdio.h>
#include <string.h>

typedef struct {
  const tk_program *program;
  const tk_kernel *kernels;
  int kernel_count;
  bool whole_program;
  const tk_arg *args;
  int count;
  tk_emit_options options;

  Arena *arena;
  AimList aims;
  Launchers launchers; // for C
  Plan *plans;         // for any other kind, one for each kernel
  bool lacks_a_record; // of tuning, for some kernel
  Text text;
  Bytes compiled, output; // on the heap, for tk_emit to free or hand over
} Emission;

static bool is_c(const Emission *emission) {
  return emission->options.kind == TK_EMIT_C || emission->options.kind == TK_EMIT_C_HEADER;
}

// ---- What to aim at ----

static tk_status choose_aims(Emission *emission) {
  const char *archs = emission->options.arch, *card = emission->options.gpu;
  tk_emit_kind kind = emission->options.kind;
  Gpu gpu;
  bool unnamed = !archs && !card;
  if (unnamed && kind != TK_EMIT_IR && kind != TK_EMIT_C_HEADER && gpu_describe(0, &gpu) == TK_OK) {
    PUSH(emission->arena, emission->aims, (Aim){0});
    return aim_at_gpu(&gpu, &emission->aims.items->target);
  }
  TRY(aim_at_names(emission->arena, unnamed ? "sm_80" : archs, card, &emission->aims));
  if (emission->aims.count == 1 || is_c(emission)) return TK_OK;
  return fail(TK_ERROR_ARGUMENT, "only C output takes several architectures, as in `%s`", archs);
}

// A setting for a whole program is for the kernels that have its name, and some kernel must.
static tk_status check_shared_settings(const Emission *emission) {
  for (int i = 0; i < emission->count; i++) {
    const tk_arg *arg = &emission->args[i];
    if (arg->kind < TK_ARG_SIZE)
      return fail(TK_ERROR_ARGUMENT, "a whole program takes only settings");
    if (!arg->name) continue;
    bool type = arg->kind == TK_ARG_TYPE, found = false;
    for (int k = 0; k < emission->kernel_count && !found; k++) {
      const tk_kernel_info *kernel = &emission->kernels[k].is;
      found = (type ? find_name(kernel->type_variables, kernel->type_variable_count, arg->name)
                    : find_name(kernel->sizes, kernel->size_count, arg->name)) >= 0;
    }
    if (!found)
      return fail(TK_ERROR_ARGUMENT, "no kernel of %s has a %s `%s`",
                  emission->program->source.name, type ? "type variable" : "size", arg->name);
  }
  return TK_OK;
}

// ---- Each kernel ----

static tk_status lower_for_show(Emission *emission, Binding *binding, Plan *plan) {
  choose_classes(binding);
  Facts facts = widened_facts(emission->arena, binding, emission->aims.items->target);
  facts.explains =
      emission->options.kind == TK_EMIT_STAGES || emission->options.kind == TK_EMIT_JSON;
  bool has_record;
  TRY(lower_and_keep(emission->arena, binding, &facts, plan, &has_record));
  emission->lacks_a_record |= !has_record;
  return TK_OK;
}

static tk_status print_ir(Emission *emission, const Binding *binding) {
  const Kernel *kernel;
  TRY(kernel_at_types(binding->kernel, binding->types, &(Ir){.arena = emission->arena}, &kernel));
  if (emission->text.length) text_add(&emission->text, "\n");
  print_kernel(&emission->text, kernel);
  return TK_OK;
}

static tk_status take_kernel(Emission *emission, int k) {
  BINDING(binding, &emission->kernels[k]);
  binding.ignores_strangers = emission->whole_program;
  TRY(bind_arguments(&binding, emission->args, emission->count));
  TRY(require_types(&binding));
  TRY(bind_layouts(&binding));
  TRY(require_missing_tensors_fit(&binding));
  if (emission->options.kind == TK_EMIT_IR) return print_ir(emission, &binding);
  if (is_c(emission))
    return export_kernel(emission->arena, &emission->launchers, emission->aims, &binding);
  return lower_for_show(emission, &binding, &emission->plans[k]);
}

// ---- All of them together ----

static const char *join(const Emission *emission, tk_emit_kind kind) {
  Text text = {.arena = emission->arena};
  for (int k = 0; k < emission->kernel_count; k++) {
    if (k) text_add(&text, "\n");
    const Plan *plan = &emission->plans[k];
    text_add(&text, kind == TK_EMIT_PLAN     ? plan->report
                    : kind == TK_EMIT_STAGES ? plan->stages
                                             : plan->kernels);
  }
  return text_string(&text);
}

static tk_status compile(Emission *emission) {
  NvrtcCompilation compilation = {.source =
                                      cuda_unit(emission->arena, join(emission, TK_EMIT_CUDA)),
                                  .name = "tkc.cu",
                                  .arch = emission->aims.items->target.arch,
                                  .arch_specific = emission->aims.items->arch_specific,
                                  .generated = true,
                                  .ptx = emission->options.kind == TK_EMIT_PTX};
  for (int k = 0; k < emission->kernel_count; k++)
    compilation.arch_specific |= emission->plans[k].arch_specific;
  return compilation.ptx ? nvrtc_compile(&compilation, &emission->compiled)
                         : cubin_of(&compilation, TK_VERSION, &emission->compiled);
}

// A record of version 1 whose code is no longer generated cannot be traced to its kernel.
static void add_note_on_old_records(Text *text) {
  CacheUse use;
  if (cache_describe(&use) == TK_OK && use.old_tunings)
    text_add(text, "tuning: the cache has records of version 1, and none fits this code; if one "
                   "was for this call, it has lapsed\n");
}

static tk_status write_text(Emission *emission) {
  Text *text = &emission->text;
  switch (emission->options.kind) {
  case TK_EMIT_IR: break;
  case TK_EMIT_CUDA:
    text_add(text, cuda_unit(emission->arena, join(emission, TK_EMIT_CUDA)));
    break;
  case TK_EMIT_PLAN:
    text_add(text, join(emission, TK_EMIT_PLAN));
    if (emission->lacks_a_record) add_note_on_old_records(text);
    break;
  case TK_EMIT_STAGES: text_add(text, join(emission, TK_EMIT_STAGES)); break;
  case TK_EMIT_JSON:
    write_plans_as_json(text, emission->kernels, emission->plans, emission->kernel_count);
    break;
  case TK_EMIT_PTX:
  case TK_EMIT_CUBIN:
    TRY(compile(emission));
    text_append(text, emission->compiled.data, emission->compiled.size);
    break;
  case TK_EMIT_C:
    TRY(compile_exports(emission->arena, &emission->launchers));
    write_launcher_source(text, &emission->launchers);
    break;
  case TK_EMIT_C_HEADER: write_launcher_header(text, &emission->launchers); break;
  }
  return TK_OK;
}

// The name goes into an #include line, which has no escapes.
static tk_status choose_name(Emission *emission) {
  const char *path = emission->options.name ? emission->options.name : "kernels";
  const char *name = emission->launchers.name = basename(path);
  bool plain = *name && !strpbrk(name, "\"\\") && !strstr(name, "??");
  for (const char *at = name; *at; at++) plain &= (unsigned char)*at >= ' ';
  return plain ? TK_OK : fail(TK_ERROR_ARGUMENT, "`%s` cannot name a C header", name);
}

static tk_status emit(Arena *arena, void *context) {
  Emission *emission = context;
  tk_emit_kind kind = emission->options.kind;
  emission->arena = emission->text.arena = arena;
  if ((unsigned)kind > TK_EMIT_JSON)
    return fail(TK_ERROR_ARGUMENT, "%d is no kind of output", (int)kind);
  if (is_c(emission)) TRY(choose_name(emission));
  if (emission->whole_program) TRY(check_shared_settings(emission));
  TRY(choose_aims(emission));
  emission->plans = NEW_ARRAY(arena, Plan, emission->kernel_count);
  if (kind == TK_EMIT_C)
    FOR_EACH (aim, emission->aims)
      PUSH(arena, emission->launchers.builds,
           (Build){.arch = aim->target.arch,
                   .arch_specific = aim->arch_specific,
                   .choices = NEW_ARRAY(arena, VariantChoice, emission->kernel_count)});
  for (int k = 0; k < emission->kernel_count; k++) TRY(take_kernel(emission, k));
  TRY(write_text(emission));
  TRY(bytes_make(emission->text.length, &emission->output));
  memcpy(emission->output.data, text_string(&emission->text), emission->text.length);
  return TK_OK;
}

tk_status tk_emit(const tk_program *program, const tk_kernel *kernel, const tk_arg *args, int count,
                  const tk_emit_options *options, char **output, size_t *bytes) {
  REQUIRE(output);
  *output = NULL;
  if (!kernel) REQUIRE(program);
  if (count) REQUIRE(args);
  Emission emission = {.program = program,
                       .kernels = kernel ? kernel : program->kernels,
                       .kernel_count = kernel ? 1 : program->kernel_count,
                       .whole_program = !kernel,
                       .args = args,
                       .count = count};
  TRY(read_struct(&emission.options, sizeof emission.options, options, "tk_emit_options"));
  tk_status status = with_arena(emit, &emission);
  free(emission.compiled.data);
  *output = emission.output.data;
  if (bytes) *bytes = emission.output.size;
  return status;
}
