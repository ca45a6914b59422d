#include "compiler/specialise/written.h"

#include "compiler/stage/exact.h"

enum { MOST_ROUNDS = 8 }; // each follows a loop's values back to its start once more

static int root_of(int *family, int number) {
  while (family[number] != number) number = family[number] = family[family[number]];
  return number;
}

// Gives the versions that may share memory one number.
static int *find_families(Arena *arena, const Kernel *kernel) {
  int count = kernel->tensors.count, *family = NEW_ARRAY(arena, int, count);
  for (int i = 0; i < count; i++) family[i] = i;
  for (int i = 0; i < count; i++) {
    const Tensor *tensor = kernel->tensors.items[i], *links[] = {tensor->previous, tensor->next};
    for (int j = 0; j < COUNT_OF(links); j++)
      if (links[j]) family[root_of(family, links[j]->number)] = root_of(family, i);
  }
  for (int i = 0; i < count; i++) family[i] = root_of(family, i);
  return family;
}

static bool may_narrow(const Tensor *tensor) {
  return tensor->parameter < 0 && tensor->type == TYPE_F32 &&
         (tensor->kind != TENSOR_UPDATED || tensor->update == UPDATE_ASSIGN);
}

// Supposes that `half` holds every let, and takes that back for each that a write then disproves.
static const Type *types_with(Arena *arena, const Kernel *kernel, const int *family, Type half) {
  int count = kernel->tensors.count;
  Type *held = NEW_ARRAY(arena, Type, count);
  bool *is_wide = NEW_ARRAY(arena, bool, count), has_changed = true;
  for (int i = 0; i < count; i++) is_wide[family[i]] |= !may_narrow(kernel->tensors.items[i]);
  for (int round = 0; has_changed; round++) {
    has_changed = false;
    for (int i = 0; i < count; i++) {
      const Tensor *tensor = kernel->tensors.items[i];
      if (!is_wide[family[i]] &&
          (round == MOST_ROUNDS || (tensor->value && !is_exact_given(tensor->value, half, held))))
        is_wide[family[i]] = has_changed = true;
      held[i] = is_wide[family[i]] ? tensor->type : half;
    }
  }
  return held;
}

const Type *find_stored_types(Arena *arena, const Kernel *kernel) {
  const int *family = find_families(arena, kernel);
  const Type *as_f16 = types_with(arena, kernel, family, TYPE_F16);
  const Type *as_bf16 = types_with(arena, kernel, family, TYPE_BF16);
  Type *types = NEW_ARRAY(arena, Type, kernel->tensors.count);
  for (int i = 0; i < kernel->tensors.count; i++) {
    Type own = kernel->tensors.items[i]->type;
    types[i] = as_f16[i] == own ? as_bf16[i] : as_bf16[i] == own ? as_f16[i] : own;
  }
  return types;
}
