#include "compiler/codegen/shape.h"

#include "runtime/base/text.h"

// No name from a program starts with "tk_".
static const char SHAPE_NAME[] = "tk_shape";

static void add_field(SkeletonShape *shape, const char *type, const char *name, const char *value) {
  PUSH(shape->arena, shape->fields, (Field){type, name, .value = value});
}

void shape_type(SkeletonShape *shape, const char *name, Type type) {
  add_field(shape, "using", name, type_info[type].cuda);
}

void shape_int(SkeletonShape *shape, const char *name, int value) {
  add_field(shape, "int", name, arena_printf(shape->arena, "%d", value));
}

void shape_bool(SkeletonShape *shape, const char *name, bool value) {
  add_field(shape, "bool", name, value ? "true" : "false");
}

void shape_enum(SkeletonShape *shape, const char *name, const char *type, const char *value) {
  add_field(shape, type, name, arena_printf(shape->arena, "%s::%s", type, value));
}

void shape_part(SkeletonShape *shape, const char *name, SkeletonShape part) {
  PUSH(shape->arena, shape->fields, (Field){.name = name, .members = part.fields});
}

const char *instantiate(Emitter *e, const char *skeleton, SkeletonShape shape) {
  add_statement(e, (Statement){STATEMENT_STRUCT, .text = SHAPE_NAME, .fields = shape.fields});
  return arena_printf(shape.arena, "%s<%s>", skeleton, SHAPE_NAME);
}
