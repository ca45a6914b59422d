#include "compiler/batch/batch.h"

#include "compiler/api/program.h"
#include "compiler/api/types.h"
#include "runtime/call.h"

#include <string.h>

typedef struct {
  const tk_kernel *kernel;
  const tk_type *types;
  const bool *batched;
  char **source;
} BatchJob;

static tk_status write_source(Arena *arena, void *context) {
  const BatchJob *job = context;
  const tk_kernel_info *info = &job->kernel->is;
  Type *types = NEW_ARRAY(arena, Type, info->type_variable_count);
  for (int v = 0; v < info->type_variable_count; v++) {
    if (!job->types || !is_type(job->types[v]))
      return fail(TK_ERROR_ARGUMENT, "%s: type variable `%s` is not given", info->name,
                  info->type_variables[v]);
    types[v] = (Type)job->types[v];
  }
  Ir ir = {.arena = arena};
  const Kernel *kernel;
  TRY(kernel_at_types(job->kernel, types, &ir, &kernel));
  *job->source = strdup(batched_source(&ir, (Kernel *)kernel, job->batched));
  return *job->source ? TK_OK : out_of_host_memory();
}

tk_status tk_batch_source(const tk_kernel *kernel, const tk_type *types, const bool *batched,
                          char **source) {
  REQUIRE(source);
  *source = NULL;
  REQUIRE(kernel);
  REQUIRE(batched);
  return with_arena(write_source, &(BatchJob){kernel, types, batched, source});
}
