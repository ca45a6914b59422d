// Every name that comes from the user gets a prefix, so none can clash with C's or the file's own.
#include "compiler/api/aot/launcher.h"

#include "compiler/api/spell.h"
#include "runtime/tensor_map.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

extern const char launcher_helpers[] __attribute__((visibility("hidden")));
__asm__(".pushsection .rodata\n"
        "launcher_helpers: .incbin \"compiler/api/aot/launcher.inc\"\n"
        ".byte 0\n"
        ".popsection");

static const char *const c_types[TYPE_COUNT] = {
    [TYPE_BOOL] = "bool",    [TYPE_I8] = "int8_t",    [TYPE_U8] = "uint8_t",
    [TYPE_I16] = "int16_t",  [TYPE_U16] = "uint16_t", [TYPE_I32] = "int32_t",
    [TYPE_U32] = "uint32_t", [TYPE_I64] = "int64_t",  [TYPE_F16] = "void",
    [TYPE_BF16] = "void",    [TYPE_F32] = "float",    [TYPE_F64] = "double",
    [TYPE_F8E4M3] = "void",  [TYPE_F8E5M2] = "void"};

// One kernel's functions, being written.
typedef struct {
  Text *text;
  const Launchers *launchers;
  const char *prefix;
  int number;
  const Export *export;
  const tk_kernel_info *kernel;
  const char **sizes, **scalars; // each as C; the second are by parameter
} LauncherWriter;

static const char *prefix_of(Arena *arena, const char *name) {
  char *prefix = arena_printf(arena, "%s%s", isalpha((unsigned char)*name) ? "" : "tk_", name);
  for (char *at = prefix; *at; at++)
    if (*at & 0x80 || !isalnum(*at)) *at = '_';
  return prefix;
}

static LauncherWriter writer_for(Text *text, const Launchers *launchers, int number) {
  const Export *export = &launchers->exports.items[number];
  const tk_kernel_info *kernel = &export->kernel->is;
  const char **sizes = NEW_ARRAY(text->arena, const char *, kernel->size_count);
  for (int s = 0; s < kernel->size_count; s++)
    sizes[s] = export->sizes[s].known
                   ? arena_printf(text->arena, "%" PRId64, export->sizes[s].value)
                   : arena_printf(text->arena, "arg_%s", kernel->sizes[s]);
  const char **scalars = NEW_ARRAY(text->arena, const char *, kernel->parameter_count);
  for (int p = 0; p < kernel->parameter_count; p++)
    scalars[p] = JOIN(text->arena, "(int64_t)arg_", tk_kernel_parameter(export->kernel, p)->name);
  return (LauncherWriter){text,   launchers, prefix_of(text->arena, launchers->name),
                          number, export,    kernel,
                          sizes,  scalars};
}

static const char *spell(const LauncherWriter *writer, Formula formula) {
  return spell_formula(writer->text->arena, formula, writer->sizes, writer->scalars, NOTATION_C);
}

static const VariantChoice *choice_in(const LauncherWriter *writer, int build) {
  return &writer->launchers->builds.items[build].choices[writer->number];
}

// ---- Declarations ----

static void open_prototype(const LauncherWriter *writer, const char *result, const char *verb) {
  text_printf(writer->text, "%s%s_%s_%s(const %s_module *module", result, writer->prefix, verb,
              writer->kernel->name, writer->prefix);
}

static void add_sizes(const LauncherWriter *writer, const char *before, const char *after) {
  for (int s = 0; s < writer->kernel->size_count; s++)
    if (!writer->export->sizes[s].known)
      text_printf(writer->text, "%s%s%s", before, writer->sizes[s], after);
}

static void declare_launch(const LauncherWriter *writer) {
  open_prototype(writer, "int ", "launch");
  for (int p = 0; p < writer->kernel->parameter_count; p++) {
    const tk_parameter *parameter = tk_kernel_parameter(writer->export->kernel, p);
    Type type = writer->export->types[p];
    bool scalar = parameter->role == TK_SCALAR;
    text_printf(writer->text, ",\n    %s%s %sarg_%s", parameter->role == TK_INPUT ? "const " : "",
                scalar && type_is_narrow_float(type) ? "float" : c_types[type], scalar ? "" : "*",
                parameter->name);
  }
  add_sizes(writer, ",\n    int64_t ", "");
  text_add(writer->text, ",\n    void *workspace, int *fault, struct CUstream_st *stream)");
}

static void declare_workspace(const LauncherWriter *writer) {
  open_prototype(writer, "size_t ", "workspace");
  add_sizes(writer, ", int64_t ", "");
  text_add(writer->text, ")");
}

static void declare_fault(const LauncherWriter *writer) {
  open_prototype(writer, "const char *", "fault");
  text_add(writer->text, ", int fault)");
}

static bool has_bounds(Quantity size) {
  return !size.known && (size.bounds.low || size.bounds.high < LARGEST_RUN_TIME_SIZE);
}

static void describe_kernel(const LauncherWriter *writer) {
  text_printf(writer->text, "\n/* %s", writer->kernel->signature);
  for (int t = 0; t < writer->kernel->type_variable_count; t++) {
    int p = 0;
    while (tk_kernel_parameter(writer->export->kernel, p)->type_variable != t) p++;
    text_printf(writer->text, "\n * with %s = %s", writer->kernel->type_variables[t],
                type_info[writer->export->types[p]].name);
  }
  for (int s = 0; s < writer->kernel->size_count; s++)
    if (writer->export->sizes[s].known)
      text_printf(writer->text, "\n * with %s = %s", writer->kernel->sizes[s], writer->sizes[s]);
    else if (has_bounds(writer->export->sizes[s]))
      text_printf(writer->text, "\n * with %s from %" PRId64 " to %" PRId64,
                  writer->kernel->sizes[s], writer->export->sizes[s].bounds.low,
                  writer->export->sizes[s].bounds.high);
  text_add(writer->text, " */\n");
}

static const char manual[] =
    "/* Launchers generated by tkc " TK_VERSION ". Build the C file, and link with -lcuda.\n"
    " *\n"
    " * Load the module once in each CUDA context, and keep that context current when you launch.\n"
    " * Each int that is returned is a CUresult, so 0 is success; 1 is a size, alignment or null\n"
    " * pointer that the kernel cannot take.\n"
    " *\n"
    " * A size that is declared as ...M is the product of its axes.\n"
    " * Tensors are on the device, row-major and aligned to 16 bytes, and one that is written\n"
    " * overlaps no other. `workspace` is device memory aligned to 256 bytes, or null if the\n"
    " * kernel's workspace function gives 0. `fault` points at a zeroed int that the device can\n"
    " * write. A bounds error shows there, and in no result code: read it before you use the\n"
    " * outputs, and the kernel's fault function turns it into a message. It may be null if that\n"
    " * function gives null for 1. */\n";

void write_launcher_header(Text *text, const Launchers *launchers) {
  const char *prefix = prefix_of(text->arena, launchers->name);
  text_printf(text,
              "%2$s#ifndef TK_%1$s_LAUNCHERS_H\n#define TK_%1$s_LAUNCHERS_H\n\n"
              "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n\n"
              "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
              "struct CUstream_st; /* a CUstream or cudaStream_t points at one */\n"
              "typedef struct %1$s_module %1$s_module;\n\n"
              "int %1$s_load(%1$s_module **module);\n"
              "int %1$s_unload(%1$s_module *module);\n",
              prefix, manual);
  for (int k = 0; k < launchers->exports.count; k++) {
    LauncherWriter writer = writer_for(text, launchers, k);
    describe_kernel(&writer);
    declare_launch(&writer);
    text_add(text, ";\n");
    declare_workspace(&writer);
    text_add(text, ";\n");
    declare_fault(&writer);
    text_add(text, ";\n");
  }
  text_add(text, "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
}

// ---- Launches ----

static const char *spell_argument(const LauncherWriter *writer, const PlanArgument *argument) {
  Arena *arena = writer->text->arena;
  const tk_parameter *parameter = tk_kernel_parameter(writer->export->kernel, argument->parameter);
  switch (argument->kind) {
  case ARGUMENT_TENSOR: return arena_printf(arena, "&arg_%s", parameter->name);
  case ARGUMENT_SCALAR: {
    Type type = writer->export->types[argument->parameter];
    if (type_is_narrow_float(type))
      return arena_printf(arena, "&(float){tk_%s(arg_%s)}", type_info[type].name, parameter->name);
    return arena_printf(arena, "&(%s){arg_%s}", c_types[type_info[type].computed], parameter->name);
  }
  case ARGUMENT_INTEGER:
    return arena_printf(arena, "&(int64_t){%s}", spell(writer, argument->value));
  case ARGUMENT_SCRATCH:
    return arena_printf(arena, "&(uintptr_t){(uintptr_t)workspace + %s}",
                        spell(writer, argument->value));
  case ARGUMENT_FAULT: return "&fault";
  }
  return "";
}

static void write_map(const LauncherWriter *writer, const PlanArgument *argument,
                      const char *name) {
  const TensorMap *map = argument->map;
  text_printf(writer->text,
              "    tk_tensor_map %1$s;\n    if (!error)\n"
              "      error = tk_encode(&%1$s, %2$d, %3$d, %4$d, (uintptr_t)*%5$s + %6$s, %7$d, "
              "(int64_t[]){\n",
              name, tensor_map_type(map), tensor_map_swizzle(map), tensor_map_promotion(map),
              spell_argument(writer, argument), spell(writer, map->offset), map->rank);
  for (int d = 0; d < map->rank; d++)
    text_printf(writer->text, "          %s, %s, %d, %d%s\n",
                spell(writer, map->dimensions[d].extent), spell(writer, map->dimensions[d].stride),
                map->dimensions[d].box, map->dimensions[d].step, d + 1 < map->rank ? "," : "});");
}

// Persistent blocks are as many as the GPU that runs them has multiprocessors.
static const char *spell_blocks(const LauncherWriter *writer, const PlanLaunch *launch) {
  if (!launch->most_blocks.count) return spell(writer, launch->blocks);
  return arena_printf(writer->text->arena, "tk_persistent(%s, module->multiprocessors, %d)",
                      spell(writer, launch->most_blocks), launch->cluster ? launch->cluster : 1);
}

static void open_loop(const LauncherWriter *writer, const PlanLoop *loop) {
  text_printf(writer->text,
              "    for (int64_t pass_%1$d = 0; !error && pass_%1$d < %2$s; pass_%1$d++) {\n",
              loop->depth, spell(writer, loop->passes));
}

static void write_launches(const LauncherWriter *writer, const Variant *variant) {
  const Plan *plan = &variant->plan;
  int function = variant->first_function;
  LIST(const PlanLaunch *) loop_ends = {0};
  if (plan->fault_count) text_add(writer->text, "    if (!fault) return TK_INVALID_VALUE;\n");
  for (const PlanLaunch *launch = plan->launches; launch < plan->launches + plan->launch_count;
       launch++) {
    for (int i = 0; i < launch->loop_count; i++) {
      PUSH(writer->text->arena, loop_ends, launch + launch->loops[i].launches);
      open_loop(writer, &launch->loops[i]);
    }
    Text arguments = {.arena = writer->text->arena};
    for (int i = 0; i < launch->argument_count; i++) {
      const PlanArgument *argument = &launch->arguments[i];
      const char *map = arena_printf(arguments.arena, "&map_%d_%d", function, i);
      if (argument->map) write_map(writer, argument, map + 1);
      text_printf(&arguments, "          %s,\n",
                  argument->map ? map : spell_argument(writer, argument));
    }
    text_printf(writer->text,
                "    if (!error)\n      error = tk_start(module->functions[%d], %s, %d, %d, "
                "%s, &queue, (void *[]){\n",
                function++, spell_blocks(writer, launch), launch->threads, launch->shared_bytes,
                launch->starts_early ? "true" : "false");
    text_printf(writer->text, "%s          NULL});\n", text_string(&arguments));
    for (; loop_ends.count && loop_ends.items[loop_ends.count - 1] == launch + 1; loop_ends.count--)
      text_add(writer->text, "    }\n");
  }
}

static void write_checks(const LauncherWriter *writer) {
  Text *text = writer->text;
  add_sizes(writer, "  if (!tk_is_size(", ")) return TK_INVALID_VALUE;\n");
  for (int s = 0; s < writer->kernel->size_count; s++) {
    Quantity size = writer->export->sizes[s];
    if (has_bounds(size))
      text_printf(text,
                  "  if (%1$s < %2$" PRId64 " || %1$s > %3$" PRId64 ") return TK_INVALID_VALUE;\n",
                  writer->sizes[s], size.bounds.low, size.bounds.high);
  }
  FOR_EACH (rule, writer->export->kernel->summary->rules) {
    const char *found = spell(writer, rule->found);
    text_printf(text, "  if (!tk_is_extent(%s)", found);
    if (rule->wanted.count) text_printf(text, " || %s != %s", found, spell(writer, rule->wanted));
    text_add(text, ") return TK_INVALID_VALUE;\n");
  }
  for (int p = 0; p < writer->kernel->parameter_count; p++) {
    const Declaration *parameter = &writer->export->kernel->parameters[p];
    if (parameter->is.role == TK_SCALAR) {
      text_printf(text, "  (void)arg_%s;\n", parameter->is.name);
      continue;
    }
    const char *elements = "";
    for (int d = 0; d < parameter->is.rank; d++) {
      const char *extent = spell(writer, parameter->dimensions[d].formula);
      if (parameter->dimensions[d].formula.count > 1)
        text_printf(text, "  if (!tk_is_extent(%s)) return TK_INVALID_VALUE;\n", extent);
      elements = arena_printf(text->arena, "%s && %s > 0", elements, extent);
    }
    text_printf(text,
                "  if (!tk_is_aligned(arg_%1$s, 16) || (!arg_%1$s%2$s)) return TK_INVALID_VALUE;\n",
                parameter->is.name, elements);
  }
  text_printf(text, "  if (%s_workspace_%s(module", writer->prefix, writer->kernel->name);
  add_sizes(writer, ", ", "");
  text_add(text,
           ") && (!workspace || !tk_is_aligned(workspace, 256)))\n    return TK_INVALID_VALUE;\n");
}

// The first class that the sizes lie in decides, and the last holds them all.
static void write_choice(const LauncherWriter *writer, const VariantChoice *choice) {
  Variants classes = writer->export->classes;
  text_add(writer->text, "    int variant =");
  for (int i = 0; i + 1 < classes.count && choice->variants.count > 1; i++) {
    const char *joint = "\n        ";
    for (int s = 0; s < writer->kernel->size_count; s++) {
      if (writer->export->sizes[s].known) continue;
      text_printf(writer->text, "%s%s %s %" PRId64, joint, writer->sizes[s],
                  classes.items[i][s] ? "<=" : "==", largest_in_class(classes.items[i][s]));
      joint = " && ";
    }
    text_printf(writer->text, " ? %d :", choice->chosen[i]);
  }
  text_printf(writer->text, " %d;\n", choice->chosen[classes.count - 1]);
}

static void define_launch(const LauncherWriter *writer) {
  declare_launch(writer);
  text_add(writer->text,
           " {\n  int error = 0;\n  tk_queue queue = {stream, module->driver, false};\n"
           "  (void)fault, (void)queue;\n");
  write_checks(writer);
  for (int build = 0; build < writer->launchers->builds.count; build++) {
    const VariantChoice *choice = choice_in(writer, build);
    text_printf(writer->text, "  if (module->build == %d) {\n", build);
    write_choice(writer, choice);
    for (int v = 0; v < choice->variants.count; v++) {
      text_printf(writer->text, "    if (variant == %d) {\n", v);
      write_launches(writer, &choice->variants.items[v]);
      text_add(writer->text, "    }\n");
    }
    text_add(writer->text, "  }\n");
  }
  text_add(writer->text, "  return error;\n}\n\n");
}

// Each variant's need, at the largest sizes up to these that it serves. So a workspace for the
// largest sizes serves every launch.
static void define_workspace(const LauncherWriter *writer) {
  Arena *arena = writer->text->arena;
  declare_workspace(writer);
  text_add(writer->text, " {\n  int64_t bytes = 0;\n");
  add_sizes(writer, "  (void)", ";\n");
  for (int build = 0; build < writer->launchers->builds.count; build++)
    FOR_EACH (variant, choice_in(writer, build)->variants) {
      LauncherWriter clamped = *writer;
      clamped.sizes = COPY_ARRAY(arena, writer->sizes, writer->kernel->size_count);
      for (int s = 0; s < writer->kernel->size_count; s++)
        if (has_bounds(variant->sizes[s]))
          clamped.sizes[s] = arena_printf(arena, "tk_min(%s, %" PRId64 ")", writer->sizes[s],
                                          variant->sizes[s].bounds.high);
      text_printf(writer->text, "  if (module->build == %d) bytes = tk_max(bytes, %s);\n", build,
                  spell(&clamped, variant->plan.workspace_bytes));
    }
  text_add(writer->text, "  return (size_t)bytes;\n}\n\n");
}

// A question mark is escaped too, since two of them could start a trigraph.
static void add_string_literal(Text *text, const char *string) {
  text_add(text, "\"");
  for (const unsigned char *at = (const unsigned char *)string; *at; at++)
    if (*at == '\n')
      text_add(text, "\\n");
    else
      text_printf(text,
                  *at < ' ' || *at > '~' ? "\\%03o"
                  : strchr("\"\\?", *at) ? "\\%c"
                                         : "%c",
                  *at);
  text_add(text, "\"");
}

static void define_fault(const LauncherWriter *writer) {
  declare_fault(writer);
  text_add(writer->text, " {\n  (void)module, (void)fault;\n");
  for (int build = 0; build < writer->launchers->builds.count; build++)
    FOR_EACH (variant, choice_in(writer, build)->variants)
      for (int i = 0; i < variant->plan.fault_count; i++) {
        text_printf(writer->text, "  if (module->build == %d && fault == %d)\n    return ", build,
                    variant->earlier_faults + i + 1);
        add_string_literal(writer->text, variant->plan.faults[i]);
        text_add(writer->text, ";\n");
      }
  text_add(writer->text, "  return NULL;\n}\n\n");
}

// ---- The module ----

static void write_cubin(Text *text, const Build *build, const Variant *variant) {
  enum { BYTES_A_LINE = 24 };
  text_printf(text, "static const _Alignas(16) unsigned char tk_cubin_%d_%d[] = {", build->arch,
              variant->number);
  for (size_t i = 0; i < variant->cubin.size; i++)
    text_printf(text, "%s%d,", i % BYTES_A_LINE ? "" : "\n", (unsigned char)variant->cubin.data[i]);
  text_add(text, "};\n\n");
}

static void write_code(Text *text, const Launchers *launchers, const Build *build) {
  Text entries = {.arena = text->arena};
  for (int k = 0; k < launchers->exports.count; k++)
    FOR_EACH (variant, build->choices[k].variants) {
      const char *cubin = arena_printf(text->arena, "tk_cubin_%d_%d", build->arch, variant->number);
      if (variant->plan.launch_count) write_cubin(text, build, variant);
      for (int i = 0; i < variant->plan.launch_count; i++)
        text_printf(&entries, "    {\"%s\", %d, %s},\n", variant->plan.launches[i].symbol,
                    variant->plan.launches[i].shared_bytes, i ? "NULL" : cubin);
    }
  text_printf(text, "static const tk_entry tk_entries_%d[] = {\n%s    {NULL, 0, NULL}};\n\n",
              build->arch, text_string(&entries));
}

static void define_loading(Text *text, const Launchers *launchers, const char *prefix) {
  text_add(text, "static const tk_build tk_builds[] = {\n");
  FOR_EACH (build, launchers->builds)
    text_printf(text, "    {%d, %d, %s, tk_entries_%d},\n", build->arch / 10, build->arch % 10,
                build->arch_specific ? "true" : "false", build->arch);
  text_printf(
      text,
      "};\n\n"
      "int %1$s_load(%1$s_module **module) {\n"
      "  %1$s_module *made = calloc(1, sizeof *made);\n"
      "  int error = made ? tk_pick(tk_builds, %2$d, &made->build) : TK_NO_MEMORY;\n"
      "  if (!error) error = tk_count_multiprocessors(&made->multiprocessors);\n"
      "  if (!error) error = cuDriverGetVersion(&made->driver);\n"
      "  if (!error) error = tk_load(&tk_builds[made->build], made->code, made->functions);\n"
      "  if (error) free(made);\n"
      "  *module = error ? NULL : made;\n"
      "  return error;\n}\n\n"
      "int %1$s_unload(%1$s_module *module) {\n"
      "  int error = module ? tk_unload(module->code) : 0;\n"
      "  free(module);\n"
      "  return error;\n}\n",
      prefix, launchers->builds.count);
}

void write_launcher_source(Text *text, const Launchers *launchers) {
  const char *prefix = prefix_of(text->arena, launchers->name);
  int most = 1;
  text_printf(text,
              "/* Generated by tkc " TK_VERSION
              ". Its header is the manual. */\n#include \"%s.h\"\n\n%s\n",
              launchers->name, launcher_helpers);
  FOR_EACH (build, launchers->builds)
    if (build->function_count > most) most = build->function_count;
  text_printf(
      text,
      "struct %s_module {\n  int build, multiprocessors, driver;\n  struct CUmod_st *code[%d];\n"
      "  struct CUfunc_st *functions[%d];\n};\n\n",
      prefix, most + 1, most);
  for (int k = 0; k < launchers->exports.count; k++) {
    LauncherWriter writer = writer_for(text, launchers, k);
    define_workspace(&writer);
    define_launch(&writer);
    define_fault(&writer);
  }
  FOR_EACH (build, launchers->builds) write_code(text, launchers, build);
  define_loading(text, launchers, prefix);
}
