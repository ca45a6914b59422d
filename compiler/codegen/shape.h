// A skeleton's shape: the struct of named constants and types that its template is given.
#ifndef TKC_CODEGEN_SHAPE_H
#define TKC_CODEGEN_SHAPE_H

#include "compiler/codegen/emit.h"

typedef struct {
  Arena *arena;
  FieldList fields;
} SkeletonShape;

void shape_type(SkeletonShape *shape, const char *name, Type type);
void shape_int(SkeletonShape *shape, const char *name, int value);
void shape_bool(SkeletonShape *shape, const char *name, bool value);

// `type` is a scoped enumeration of the device code, such as "tk::Loading".
void shape_enum(SkeletonShape *shape, const char *name, const char *type, const char *value);

// Adds `part` as a nested struct.
void shape_part(SkeletonShape *shape, const char *name, SkeletonShape part);

// Declares the struct here, and gives `skeleton` with it as the template's argument.
const char *instantiate(Emitter *e, const char *skeleton, SkeletonShape shape);

#endif
