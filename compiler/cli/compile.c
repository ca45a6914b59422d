// tkc check and tkc compile, which need no GPU.
#include "compiler/cli/commands.h"
#include "compiler/cli/files.h"
#include "compiler/cli/program.h"
#include "compiler/cli/report.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int command_check(const Options *options) {
  int worst = EXIT_SUCCESS;
  for (int i = 0; i < options->file_count; i++) {
    tk_program *program = NULL;
    int status = try_to_load(options->files[i], options, &program);
    if (status > worst) worst = status;
    tk_program_destroy(program);
  }
  return worst;
}

static void emit(const tk_program *program, const Options *options, tk_emit_options what,
                 const char *path) {
  bool all = !options->kernel && tk_program_kernel_count(program);
  const tk_kernel *kernel = all ? NULL : choose_kernel(program, options);
  FileBytes code;
  require(tk_emit(program, kernel, options->settings, options->setting_count, &what, &code.bytes,
                  &code.length));
  stage_file(path, code, (FileBytes){0});
  tk_free(code.bytes);
}

// -o NAME.c means the same as -o NAME.
static void emit_c(const tk_program *program, const Options *options, tk_emit_options what) {
  char *stem = format("%s", options->output), *dot = strrchr(stem, '.');
  if (dot && !strcmp(dot, ".c")) *dot = 0;
  what.name = basename(stem);
  emit(program, options, what, format("%s.c", stem));
  what.kind = TK_EMIT_C_HEADER;
  emit(program, options, what, format("%s.h", stem));
}

int command_compile(const Options *options) {
  if (options->emit == TK_EMIT_CUBIN && !options->output && isatty(STDOUT_FILENO))
    stop(EXIT_USAGE, "a cubin is binary, and this is a terminal\nhint: give -o FILE");
  if (options->output && same_file(options->files[0], options->output))
    stop(EXIT_USAGE, "-o %s would overwrite the source", options->output);
  tk_program *program = load_program(options);
  tk_emit_options what = {.struct_size = sizeof what,
                          .kind = options->emit,
                          .arch = options->arch,
                          .gpu = options->gpu};
  if (options->emit == TK_EMIT_C)
    emit_c(program, options, what);
  else
    emit(program, options, what, options->output);
  publish_files();
  tk_program_destroy(program);
  return EXIT_SUCCESS;
}
