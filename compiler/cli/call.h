// A kernel with a value for each parameter, from the command line, from files or made up.
#ifndef TKC_CLI_CALL_H
#define TKC_CLI_CALL_H

#include "compiler/cli/array.h"
#include "compiler/cli/options.h"

typedef struct {
  tk_kernel *kernel;
  int parameter_count;
  Array *arrays; // one for each parameter; a scalar has rank 0, and an output starts as zeros
  tk_arg *args;  // the same as arguments in host memory, then the settings
  int arg_count;
} CliCall;

// `random` makes up the inputs that `options` lacks.
CliCall prepare_call(tk_kernel *kernel, const Options *options, bool random);

static inline const tk_parameter *call_parameter(const CliCall *call, int index) {
  return tk_kernel_parameter(call->kernel, index);
}

static inline bool call_writes(const CliCall *call, int index) {
  tk_role role = call_parameter(call, index)->role;
  return role == TK_OUTPUT || role == TK_INOUT;
}

#endif
