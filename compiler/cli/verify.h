// Compares a GPU's results with the reference evaluator's.
#ifndef TKC_CLI_VERIFY_H
#define TKC_CLI_VERIFY_H

#include "compiler/cli/call.h"

// Says how well `result` agrees with parameter `index` as the evaluator has it, or stops.
void verify_result(const CliCall *call, int index, const Array *result, const Options *options);

#endif
