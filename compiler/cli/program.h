// From a file's name to a checked program and its kernel.
#ifndef TKC_CLI_PROGRAM_H
#define TKC_CLI_PROGRAM_H

#include "compiler/cli/options.h"

// Reports the file's errors and warnings, and gives the exit status that they call for.
int try_to_load(const char *path, const Options *options, tk_program **program);

// The command's one file. Stops at an error.
tk_program *load_program(const Options *options);

// The kernel that -k names, or the only one.
tk_kernel *choose_kernel(const tk_program *program, const Options *options);

#endif
