#include "compiler/cli/program.h"

#include "compiler/cli/files.h"
#include "compiler/cli/report.h"

#include <stdlib.h>
#include <string.h>

// Well past the language's limit, which the library reports, yet an endless file still ends.
enum { MOST_SOURCE_BYTES = 8 << 20 };

int try_to_load(const char *path, const Options *options, tk_program **program) {
  FileBytes source = read_file(path, MOST_SOURCE_BYTES);
  if (!source.bytes) return EXIT_FAULT;
  tk_program_options settings = {.struct_size = sizeof settings,
                                 .source_length = source.length,
                                 .fast_math = options->fast_math,
                                 .deterministic = options->deterministic};
  const char *name = strcmp(path, "-") ? path : "<stdin>";
  tk_status status = tk_program_create(source.bytes, name, &settings, program);
  if (status != TK_OK) return (int)report_failure(status);
  report(tk_program_warnings(*program));
  return EXIT_SUCCESS;
}

tk_program *load_program(const Options *options) {
  tk_program *program = NULL;
  int status = try_to_load(options->files[0], options, &program);
  if (status != EXIT_SUCCESS) exit(status);
  return program;
}

tk_kernel *choose_kernel(const tk_program *program, const Options *options) {
  tk_kernel *kernel = tk_program_kernel_at(program, 0);
  int count = tk_program_kernel_count(program);
  if (options->kernel) {
    require(tk_program_kernel(program, options->kernel, &kernel));
  } else if (count == 0) {
    stop(EXIT_FAULT, "%s has no kernel", options->files[0]);
  } else if (count > 1) {
    enum { MOST_LISTED = 40 };
    const char *names = tk_kernel_describe(kernel)->name;
    for (int i = 1; i < count && i < MOST_LISTED; i++)
      names = format("%s, %s", names, tk_kernel_describe(tk_program_kernel_at(program, i))->name);
    stop(EXIT_FAULT, "%s has %d kernels\nhint: choose one with -k: %s%s", options->files[0], count,
         names, count > MOST_LISTED ? ", ..." : "");
  }
  return kernel;
}
