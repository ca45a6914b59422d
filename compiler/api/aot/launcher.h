// Ahead-of-time output: C launchers that spell out plans, with their cubins embedded.
#ifndef TKC_API_AOT_LAUNCHER_H
#define TKC_API_AOT_LAUNCHER_H

#include "compiler/api/binding/bind.h"
#include "compiler/ir/facts.h"
#include "runtime/base/text.h"

// A kernel with its types and fixed sizes.
typedef struct {
  const tk_kernel *kernel;
  const Type *types; // one for each parameter
  const Quantity *sizes;
} Export;

// All the kernels, for one architecture.
typedef struct {
  int arch;
  bool arch_specific;
  Plan *plans; // one for each export
  const char *cubin;
  size_t cubin_bytes;
} Build;

typedef struct {
  const char *name; // of the files
  LIST(Export) exports;
  LIST(Build) builds; // by falling architecture
} Launchers;

// The header does not depend on the builds.
void write_launcher_header(Text *text, const Launchers *launchers);
void write_launcher_source(Text *text, const Launchers *launchers);

#endif
