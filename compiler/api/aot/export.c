#include "compiler/api/aot/export.h"

#include "compiler/api/binding/widen.h"
#include "compiler/api/records/follow.h"
#include "compiler/cuda/unit.h"
#include "runtime/cubin.h"

#include <stdlib.h>

static bool are_alike(const Quantity *a, const Quantity *b, int count) {
  while (count--)
    if (a[count].known != b[count].known || a[count].bounds.high != b[count].bounds.high)
      return false;
  return true;
}

// Classes that have been widened alike share a variant.
static tk_status choose_variant(Arena *arena, Build *build, VariantChoice *choice,
                                const Binding *binding, Target target, int *chosen) {
  Facts facts = widened_facts(arena, binding, target);
  for (*chosen = 0; *chosen < choice->variants.count; ++*chosen) {
    const Variant *earlier = &choice->variants.items[*chosen];
    if (are_alike(earlier->sizes, facts.sizes, binding->kernel->is.size_count)) return TK_OK;
    facts.earlier_faults += earlier->plan.fault_count;
  }
  Variant variant = {facts.sizes, facts.earlier_faults, .number = build->variant_count++,
                     .first_function = build->function_count};
  TRY(lower_and_keep(arena, binding, &facts, &variant.plan, &(bool){false}));
  PUSH(arena, choice->variants, variant);
  build->function_count += variant.plan.launch_count;
  build->arch_specific |= variant.plan.arch_specific;
  return TK_OK;
}

tk_status export_kernel(Arena *arena, Launchers *launchers, AimList aims, Binding *binding) {
  const tk_kernel_info *kernel = &binding->kernel->is;
  Type *types = NEW_ARRAY(arena, Type, kernel->parameter_count);
  for (int p = 0; p < kernel->parameter_count; p++) {
    types[p] = binding->parameters[p].type;
    binding->parameters[p].arg = NULL; // launchers take packed tensors, whatever the examples are
  }
  Quantity *sizes = NEW_ARRAY(arena, Quantity, kernel->size_count);
  for (int s = 0; s < kernel->size_count; s++) {
    SizeState *size = &binding->sizes[s];
    size->dynamic |= size->origin == NOT_KNOWN;
    sizes[s] = size->dynamic ? (Quantity){.bounds = {bounds_of(*size).least, bounds_of(*size).most}}
                             : (Quantity){true, .value = binding->call.sizes[s]};
  }
  Export export = {binding->kernel, types, sizes, list_variants(arena, binding)};
  for (int b = 0; b < launchers->builds.count; b++) {
    Build *build = &launchers->builds.items[b];
    VariantChoice *choice = &build->choices[launchers->exports.count];
    choice->chosen = NEW_ARRAY(arena, int, export.classes.count);
    for (int i = 0; i < export.classes.count; i++) {
      take_variant(binding, export.classes.items[i]);
      TRY(choose_variant(arena, build, choice, binding, aims.items[b].target, &choice->chosen[i]));
    }
  }
  PUSH(arena, launchers->exports, export);
  return TK_OK;
}

typedef struct {
  LIST(Variant *) variants;
  Bytes *cubins; // on the heap
} Compiled;

static tk_status keep_cubins(Arena *arena, void *context) {
  const Compiled *compiled = context;
  for (int i = 0; i < compiled->variants.count; i++) {
    Bytes cubin = compiled->cubins[i];
    compiled->variants.items[i]->cubin =
        (Bytes){arena_copy(arena, cubin.data, cubin.size), cubin.size};
  }
  return TK_OK;
}

tk_status compile_exports(Arena *arena, Launchers *launchers) {
  Compiled compiled = {0};
  LIST(NvrtcCompilation) compilations = {0};
  FOR_EACH (build, launchers->builds)
    for (int k = 0; k < launchers->exports.count; k++)
      FOR_EACH (variant, build->choices[k].variants) {
        PUSH(arena, compiled.variants, variant);
        PUSH(arena, compilations,
             (NvrtcCompilation){.source = cuda_unit(arena, variant->plan.kernels),
                                .name = "tkc.cu",
                                .arch = build->arch,
                                .arch_specific = build->arch_specific,
                                .generated = true});
      }
  compiled.cubins = NEW_ARRAY(arena, Bytes, compilations.count);
  tk_status status = cubins_of(compilations.items, compilations.count, TK_VERSION, compiled.cubins);
  if (status == TK_OK) status = arena_run(arena, keep_cubins, &compiled);
  for (int i = 0; i < compilations.count; i++) free(compiled.cubins[i].data);
  return status;
}
