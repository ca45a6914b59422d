// Ahead-of-time output: C launchers that spell out plans, with their cubins embedded.
#ifndef TKC_API_AOT_LAUNCHER_H
#define TKC_API_AOT_LAUNCHER_H

#include "compiler/api/binding/classes.h"
#include "runtime/base/text.h"
#include "runtime/bytes.h"

// A kernel with its types and fixed sizes.
typedef struct {
  const tk_kernel *kernel;
  const Type *types;     // one for each parameter
  const Quantity *sizes; // with their whole bounds
  Variants classes;      // of its sizes that are left to run time
} Export;

// One plan of a kernel, which serves some classes of its sizes.
typedef struct {
  const Quantity *sizes;
  int earlier_faults; // of the kernel's other variants
  Plan plan;
  Bytes cubin;
  int number, first_function; // in its build
} Variant;

typedef struct {
  LIST(Variant) variants;
  int *chosen; // among those, for each of the export's classes
} VariantChoice;

// All the kernels, for one architecture.
typedef struct {
  int arch;
  bool arch_specific;
  VariantChoice *choices; // one for each export
  int variant_count, function_count;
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
