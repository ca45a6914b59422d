// `bits[T](x)` and `from_bits[T](u)`, which are written like reductions.
#include "compiler/check/checker.h"

#include "compiler/ir/pattern.h"

#include <string.h>

bool is_pattern_name(const char *name) {
  return strcmp(name, "bits") == 0 || strcmp(name, "from_bits") == 0;
}

static bool encodes(const Checker *checker, const Node *node) {
  return strcmp(name_of(checker, node), "bits") == 0;
}

static int reject_format(Checker *checker, Span span, const char *message, const char *hint) {
  report_type(checker, span, message, hint);
  return FORMAT_COUNT;
}

// FORMAT_COUNT if the brackets are at fault.
int find_format(Checker *checker, const Node *node) {
  const Node *type = node->first->next;
  const char *function = name_of(checker, node);
  if (type->kind != NODE_NAME || type->next)
    return reject_format(checker, (type->next ? type->next : type)->span,
                         FORMAT(checker, "'%s' takes one type in its brackets", function),
                         FORMAT(checker, "write %s[f32](...)", function));
  const NameBinding *binding = find_binding(checker, type->name);
  const char *name = name_of(checker, type);
  int format = binding && binding->kind == BINDING_TYPE
                   ? (int)variable_type(checker, binding->type_variable)
                   : format_named(name);
  if (format == FORMAT_COUNT)
    return reject_format(checker, type->span, FORMAT(checker, "unknown type '%s'", name),
                         suggest_type(checker, name));
  if (format == TYPE_BOOL)
    return reject_format(checker, type->span, "a bool has no bit pattern",
                         "u32(b) is 0 or 1, and 'u != 0' is a bool");
  if (encodes(checker, node) && (format == FORMAT_F8E8M0 || format == FORMAT_I4))
    return reject_format(
        checker, type->span,
        FORMAT(checker, "nothing is rounded to %s: only 'from_bits' takes it", name),
        format == FORMAT_I4 ? "write clamp(n, -8, 7) & 15"
                            : "a float's exponent is bits[f32](x) >> 23 & 255");
  return format;
}

// The operation rounds a value of the format's computed type itself. Any other is cast first, so
// that it is rounded only once.
static const Expr *encoded_value(Checker *checker, CheckedOperand value, int format) {
  Type computed = format_info(format)->computed;
  if (value.kind == OPERAND_TYPED && value.type == computed) return value.expr;
  if (format < TYPE_COUNT) return convert_to(checker, value, (Type)format);
  return convert_to(checker, value, value.type == TYPE_F64 ? TYPE_F64 : TYPE_F32);
}

CheckedOperand check_pattern(Checker *checker, const Node *node, int format,
                             CheckedOperand argument) {
  if (!argument.kind) return FAULTY;
  const Expr *result = NULL;
  if (encodes(checker, node)) {
    result = ir_bits(checker->ir, format, encoded_value(checker, argument, format));
  } else {
    const Expr *word = require_word(checker, argument, "a bit pattern");
    if (!word) return FAULTY;
    result =
        ir_from_bits(checker->ir, format,
                     format_bits(format) == 64 ? convert_to(checker, argument, TYPE_I64) : word);
  }
  return typed(count_operation(checker, result, node->span));
}
