// Tables: elements in brackets, of which a subscript picks one.
#include "compiler/check/checker.h"

#include "compiler/ir/table.h"

// The elements meet in one type, as the sides of a choice do. Empty if one is at fault.
static ExprList meet_elements(Checker *checker, const CheckedOperand *operands, int count,
                              Span span) {
  if (count > MAX_TABLE_ELEMENTS)
    report_limit(checker, span, "this table has more elements", MAX_TABLE_ELEMENTS);
  ExprList elements = {0};
  bool all_bools = true;
  for (int i = 0; i < count; i++) {
    if (!operands[i].kind) return elements;
    all_bools = all_bools && operands[i].type == TYPE_BOOL;
  }
  Type type = all_bools ? TYPE_BOOL : common_type(checker, operands, count, false);
  for (int i = 0; i < count; i++)
    PUSH(checker->arena, elements, convert_to(checker, operands[i], type));
  return elements;
}

static const Expr *pick_among(Checker *checker, ExprList elements, const Expr *subscript,
                              Span span) {
  const Expr *table = ir_table(checker->ir, elements, subscript);
  ir_locate(table->args[0]->args[0], span);
  checker->operations += elements.count - 1;
  return count_operation(checker, table, span);
}

// `operands` are the elements, then the subscript.
CheckedOperand check_pick(Checker *checker, const Node *pick, const CheckedOperand *operands) {
  int count = node_count(pick->first) - 1;
  ExprList elements = meet_elements(checker, operands, count, pick->span);
  const Expr *subscript = require_integer(checker, operands[count], "a subscript");
  if (!elements.count || !subscript) return FAULTY;
  return typed(pick_among(checker, elements, subscript, pick->span));
}

// A table with rows, being read in row-major order. Its first rows give its shape.
typedef struct {
  const Node *first_rows[MAX_RANK];
  int extents[MAX_RANK], rank;
  LIST(CheckedOperand) elements;
} Rows;

static bool report_uneven(Checker *checker, const Node *node, const Node *first, const char *what) {
  report_error(checker, (Diagnostic){.span = node->span,
                                     .message = what,
                                     .note_span = first->span,
                                     .note = "the first one is here"});
  return false;
}

static bool read_rows(Checker *checker, Rows *rows, const Node *node, int depth) {
  if ((node->kind == NODE_TABLE) != (depth < rows->rank))
    return report_uneven(checker, node, rows->first_rows[depth - 1]->first,
                         "a table may not mix rows with single elements");
  if (depth == rows->rank) {
    CheckedOperand element = check_expression(checker, node);
    PUSH(checker->arena, rows->elements, element);
    return true;
  }
  int length = node_count(node->first);
  if (length != rows->extents[depth])
    return report_uneven(checker, node, rows->first_rows[depth],
                         FORMAT(checker, "this row has %s, but the first has %d",
                                count_phrase(checker, length, "element"), rows->extents[depth]));
  for (const Node *row = node->first; row; row = row->next)
    if (!read_rows(checker, rows, row, depth + 1)) return false;
  return true;
}

static const Tensor *table_tensor(Checker *checker, const Node *target, const Node *table) {
  Ir *ir = checker->ir;
  Rows rows = {0};
  for (const Node *row = table; row->kind == NODE_TABLE; row = row->first) {
    if (rows.rank == MAX_RANK) report_limit(checker, table->span, "this rank is higher", MAX_RANK);
    rows.first_rows[rows.rank] = row;
    rows.extents[rows.rank++] = node_count(row->first);
  }
  if (!read_rows(checker, &rows, table, 0)) return NULL;
  ExprList elements = meet_elements(checker, rows.elements.items, rows.elements.count, table->span);
  if (!elements.count) return NULL;
  const Expr **shape = NEW_ARRAY(checker->arena, const Expr *, rows.rank), *place = NULL;
  ExprList indices = {0};
  for (int d = 0; d < rows.rank; d++) {
    shape[d] = ir_integer(ir, rows.extents[d]);
    const Expr *index = ir_index(ir, d, ir_integer(ir, 0), shape[d], NULL);
    PUSH(checker->arena, indices, index);
    place = d ? ir_op(ir, OP_ADD, ir_op(ir, OP_MULTIPLY, place, shape[d]), index) : index;
  }
  return add_tensor(checker,
                    (Tensor){.kind = is_written_let(checker, target) ? TENSOR_DEFINED : TENSOR_LET,
                             .name = name_of(checker, target),
                             .span = target->span,
                             .parameter = -1,
                             .type = elements.items[0]->type,
                             .rank = rows.rank,
                             .shape = shape,
                             .indices = indices,
                             .value = pick_among(checker, elements, place, table->span)});
}

void check_table_let(Checker *checker, const StatementSyntax *statement) {
  const Node *target = statement->target;
  const Tensor *tensor = NULL;
  if (node_children(target))
    report_at(checker, target->span,
              "a let of a table takes no indices, since that has its own shape",
              "write 'let w = [1, 2, 3]', or pick an element: 'let w[k < 3] = [1, 2, 3][k]'");
  else
    tensor = table_tensor(checker, target, statement->value);
  declare_name(checker, target, tensor ? BINDING_TENSOR : BINDING_FAULTY)->tensor = tensor;
}
