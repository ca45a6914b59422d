// Builds the syntax tree for the parser.
#include "grammar/parsing.h"

#include <string.h>

static int *find_name(const Parser *parser, const char *text, size_t length) {
  uint64_t hash = 0;
  for (size_t i = 0; i < length; i++) hash = (hash + (uint8_t)text[i]) * 0x9e3779b97f4a7c15U;
  for (hash >>= 32;; hash++) {
    int *slot = &parser->name_table[hash & (uint64_t)(parser->name_slots - 1)];
    if (!*slot || strcmp(parser->file->names.items[*slot - 1].text, text) == 0) return slot;
  }
}

static void grow_name_table(Parser *parser) {
  parser->name_slots = parser->name_slots ? 2 * parser->name_slots : 256;
  parser->name_table = NEW_ARRAY(parser->arena, int, parser->name_slots);
  int count = 0;
  FOR_EACH (name, parser->file->names) *find_name(parser, name->text, strlen(name->text)) = ++count;
}

// `text` ends with a zero byte.
NameId intern_name(Parser *parser, const char *text, size_t length) {
  File *file = parser->file;
  if (2 * file->names.count >= parser->name_slots) grow_name_table(parser);
  int *slot = find_name(parser, text, length);
  if (!*slot) {
    PUSH(parser->arena, file->names,
         (Name){.text = arena_copy(parser->arena, text, length + 1), .function = -1, .kernel = -1});
    *slot = file->names.count;
  }
  return *slot - 1;
}

Node *make_leaf(Parser *parser, NodeKind kind, Span span) {
  Node *node = NEW(parser->arena, Node);
  node->kind = (uint8_t)kind;
  node->span = span;
  return node;
}

Node *make_parent(Parser *parser, NodeKind kind, const Node *children, Span span) {
  Node *node = make_leaf(parser, kind, span);
  node->first = children;
  return node;
}

Node *make_pick(Parser *parser, NodeList elements, const Node *subscript, Span span) {
  if (subscript->next)
    diagnostics_add(parser->diagnostics,
                    (Diagnostic){.span = subscript->next->span,
                                 .message = "only a table that is a let takes several subscripts",
                                 .hint = "name it first, as in 'let w = [[1, 2], [3, 4]]'"});
  elements.last->next = subscript;
  return make_parent(parser, NODE_PICK, elements.first, span);
}

// A rank stands outside the binders' scope, so the reduction under it ends with its body.
Node *make_reduction(Parser *parser, Node *name, const Node *binders, Node *arguments, Span span) {
  const Node *rank = arguments->next;
  arguments->next = binders;
  Node *reduction = apply_name(name, NODE_REDUCTION, arguments, span);
  if (!rank) return reduction;
  reduction->span.end = arguments->span.end;
  reduction->next = rank;
  return make_parent(parser, NODE_RANKED, reduction, span);
}

// For the operators that count as nesting, of which this ends one.
ParsedTerm make_operation(Parser *parser, NodeKind kind, Span span, Node *a, Node *b, Node *c) {
  parser->open_operators--;
  Node *node = make_leaf(parser, kind, span);
  node->first = a;
  a->next = b;
  if (b) b->next = c;
  return (ParsedTerm){node, NULL};
}

ParsedTerm make_unary(Parser *parser, Operator op, Span span, Node *operand) {
  ParsedTerm term = make_operation(parser, NODE_UNARY, span, operand, NULL, NULL);
  term.node->op = (uint8_t)op;
  return term;
}

#define OPERATOR_LEVEL(id, spelling, level) level,
static const uint8_t levels[] = {OPERATORS(OPERATOR_LEVEL)};

ParsedTerm extend_chain(Parser *parser, ParsedTerm left, Operator op, ParsedTerm right, Span span) {
  if (!left.last || levels[left.last->joiner] != levels[op]) {
    bool compares = levels[op] == levels[OPERATOR_LESS];
    Node *chain = make_leaf(parser, compares ? NODE_COMPARISON : NODE_CHAIN, span);
    chain->first = left.node;
    left = (ParsedTerm){chain, left.node};
  }
  right.node->joiner = (uint8_t)op;
  left.last->next = right.node;
  left.node->span = span;
  return (ParsedTerm){left.node, right.node};
}

Node *apply_name(Node *name, NodeKind kind, const Node *children, Span span) {
  name->kind = (uint8_t)kind;
  name->first = children;
  name->span = span;
  return name;
}

Node *make_read(Parser *parser, Node *name, const Node *subscripts, Span span) {
  for (const Node *subscript = subscripts; subscript; subscript = subscript->next) {
    if (subscript->kind != NODE_NAME) continue;
    Name *index = &parser->file->names.items[subscript->name];
    int count = index->subscripted.count;
    if (!count || index->subscripted.items[count - 1] != name)
      PUSH(parser->arena, index->subscripted, name);
  }
  return apply_name(name, NODE_READ, subscripts, span);
}

#define APPEND(list, item)                                                                         \
  do {                                                                                             \
    if ((list).last)                                                                               \
      (list).last->next = (item);                                                                  \
    else                                                                                           \
      (list).first = (item);                                                                       \
    (list).last = (item);                                                                          \
  } while (0)

NodeList append_node(NodeList list, Node *node) {
  APPEND(list, node);
  return list;
}

StatementList append_statement(Parser *parser, StatementList list, StatementSyntax statement) {
  StatementSyntax *kept = arena_copy(parser->arena, &statement, sizeof statement);
  APPEND(list, kept);
  return list;
}

ParameterList append_parameter(Parser *parser, ParameterList list, ParameterSyntax parameter) {
  ParameterSyntax *kept = arena_copy(parser->arena, &parameter, sizeof parameter);
  APPEND(list, kept);
  return list;
}

const ParameterSyntax *join_parameters(ParameterList inputs, ParameterList outputs) {
  for (ParameterSyntax *output = outputs.first; output; output = (ParameterSyntax *)output->next)
    output->output = true;
  APPEND(inputs, outputs.first);
  return inputs.first;
}

void add_function(Parser *parser, FunctionSyntax function) {
  Name *name = &parser->file->names.items[function.name->name];
  if (name->function < 0) name->function = parser->file->functions.count;
  PUSH(parser->arena, parser->file->functions, function);
}

void add_kernel(Parser *parser, KernelSyntax kernel) {
  Name *name = &parser->file->names.items[kernel.name->name];
  if (name->kernel < 0) name->kernel = parser->file->kernels.count;
  PUSH(parser->arena, parser->file->kernels, kernel);
}
