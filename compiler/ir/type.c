#include "compiler/ir/type.h"

#include <string.h>

#define TYPE_ROW(id, name, bytes, computed, lowest, highest, cuda)                                 \
  {name, bytes, TYPE_##computed, lowest, highest, cuda},
const TypeInfo type_info[TYPE_COUNT] = {TYPES(TYPE_ROW)};

Type type_named(const char *name) {
  Type type = TYPE_BOOL;
  while (type < TYPE_COUNT && strcmp(type_info[type].name, name) != 0) type++;
  return type;
}
