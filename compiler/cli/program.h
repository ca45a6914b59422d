// From a file's name to a checked program and its kernel.
#ifndef TKC_CLI_PROGRAM_H
#define TKC_CLI_PROGRAM_H

#include "compiler/cli/options.h"

// Prints the program's warnings. The caller reports a failure.
tk_status load_program(const char *path, const Options *options, tk_program **program);

// The kernel that -k names, or the only one.
tk_kernel *choose_kernel(const tk_program *program, const Options *options);

#endif
