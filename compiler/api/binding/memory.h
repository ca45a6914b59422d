// Where a call's tensors lie. Each check passes over the tensors that are left out.
#ifndef TKC_API_BINDING_MEMORY_H
#define TKC_API_BINDING_MEMORY_H

#include "compiler/api/binding/bind.h"

#define LARGEST_SPAN (INT64_C(1) << 62) // bytes

// Fills in the layout of each Bound. The rest need it.
tk_status bind_layouts(Binding *binding);

// Those that are left out, taken as packed, if their shapes are known.
tk_status require_missing_tensors_fit(const Binding *binding);

tk_status require_host(const Binding *binding);

// All on one GPU, and aligned as it needs.
tk_status require_gpu(const Binding *binding, int *device);

// Every tensor has memory, and one that is written has it to itself.
tk_status require_own_memory(const Binding *binding);

#endif
