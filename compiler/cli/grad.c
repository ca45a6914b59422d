// tkc grad, which needs no GPU.
#include "compiler/cli/array.h"
#include "compiler/cli/commands.h"
#include "compiler/cli/files.h"
#include "compiler/cli/program.h"
#include "compiler/cli/report.h"

#include <stdlib.h>
#include <string.h>

static int place_of(const char *name, const char *const *names, int count) {
  while (count-- > 0)
    if (!strcmp(names[count], name)) break;
  return count;
}

static void take_settings(const tk_kernel_info *kernel, const Options *options, tk_type *types,
                          int64_t *sizes) {
  for (int v = 0; v < kernel->type_variable_count; v++) types[v] = TK_NO_TYPE;
  for (int s = 0; s < kernel->size_count; s++) sizes[s] = -1;
  for (const tk_arg *arg = options->settings; arg < options->settings + options->setting_count;
       arg++) {
    bool is_type = arg->kind == TK_ARG_TYPE;
    int place = is_type ? place_of(arg->name, kernel->type_variables, kernel->type_variable_count)
                        : place_of(arg->name, kernel->sizes, kernel->size_count);
    if (place < 0)
      stop(EXIT_FAULT, "%s has no %s %s\nhint: it is %s", kernel->name,
           is_type ? "type variable" : "size", arg->name, kernel->signature);
    if (is_type)
      types[place] = arg->as.type;
    else if (arg->kind == TK_ARG_SIZE)
      sizes[place] = arg->as.integer;
  }
}

// The inputs that --wrt lists, and the float outputs.
static const bool *chosen_parameters(const tk_kernel *kernel, const char *list,
                                     const tk_type *types) {
  const tk_kernel_info *info = tk_kernel_describe(kernel);
  bool *chosen = allocate((size_t)info->parameter_count, sizeof *chosen);
  for (int p = 0; p < info->parameter_count; p++) {
    const tk_parameter *parameter = tk_kernel_parameter(kernel, p);
    tk_type type = parameter->type_variable < 0 ? parameter->type : types[parameter->type_variable];
    chosen[p] = parameter->role == TK_OUTPUT && (type == TK_NO_TYPE || is_real(type));
  }
  for (char *rest = format("%s", list), *name; (name = strtok_r(rest, ", ", &rest));) {
    int p = info->parameter_count;
    while (p-- > 0)
      if (!strcmp(tk_kernel_parameter(kernel, p)->name, name)) break;
    if (p < 0 || tk_kernel_parameter(kernel, p)->role == TK_OUTPUT)
      stop(EXIT_FAULT, "%s has no input %s\nhint: it is %s", info->name, name, info->signature);
    chosen[p] = true;
  }
  return chosen;
}

int command_grad(const Options *options) {
  if (options->output && same_file(options->files[0], options->output))
    stop(EXIT_USAGE, "-o %s would overwrite the source", options->output);
  tk_program *program = load_program(options);
  const tk_kernel *kernel = choose_kernel(program, options);
  const tk_kernel_info *info = tk_kernel_describe(kernel);
  tk_type *types = allocate((size_t)info->type_variable_count, sizeof *types);
  int64_t *sizes = allocate((size_t)info->size_count, sizeof *sizes);
  take_settings(info, options, types, sizes);
  tk_gradient_options wanted = {.struct_size = sizeof wanted, .types = types, .sizes = sizes};
  if (options->wrt) wanted.chosen = chosen_parameters(kernel, options->wrt, types);
  tk_gradient *gradient;
  require(tk_gradient_create(kernel, &wanted, &gradient));
  const char *source = tk_gradient_describe(gradient)->source;
  stage_file(options->output, (FileBytes){(char *)source, strlen(source)}, (FileBytes){0});
  publish_files();
  tk_gradient_destroy(gradient);
  tk_program_destroy(program);
  return EXIT_SUCCESS;
}
