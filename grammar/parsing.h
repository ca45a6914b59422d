// What the scanner, the parser and their helpers share.
#ifndef TKC_GRAMMAR_PARSING_H
#define TKC_GRAMMAR_PARSING_H

#include "grammar/ast.h"
#include "grammar/diagnostics.h"

typedef struct {
  int kind;
  Span span;
  NameId name;
  int64_t integer;
  double real;
} Token;

typedef struct {
  Arena *arena;
  Diagnostics *diagnostics;
  File *file;
  int *name_table; // each slot is a NameId plus 1, or 0
  int name_slots;

  void *scanner;
  int offset;
  Token token, previous;
  bool holding;      // `token` is to be read again
  int resuming;      // bodies that are to be opened again, after an error
  bool skipping;     // after an error, in text whose faults are not reported
  bool in_signature; // of a kernel
  int open_bodies;   // of a kernel, and of the loops in it

  int brackets[MAX_NESTING]; // where each open one is
  int open_brackets, open_operators;
} Parser;

// An expression. `last` is the final operand of a chain that may still grow, or null.
typedef struct {
  Node *node, *last;
} ParsedTerm;

typedef struct {
  Node *first, *last;
} NodeList;

typedef struct {
  StatementSyntax *first, *last;
} StatementList;

typedef struct {
  ParameterSyntax *first, *last;
} ParameterList;

// lexer.l
void scanner_start(Parser *parser);
int scan_token(void *scanner);

// parse.c
bool nest_operator(Parser *parser);

// tree.c
NameId intern_name(Parser *parser, const char *text, size_t length);
Node *make_leaf(Parser *parser, NodeKind kind, Span span);
Node *make_parent(Parser *parser, NodeKind kind, const Node *children, Span span);
Node *make_reduction(Parser *parser, Node *name, const Node *binders, Node *arguments, Span span);
ParsedTerm make_operation(Parser *parser, NodeKind kind, Span span, Node *a, Node *b, Node *c);
ParsedTerm make_unary(Parser *parser, Operator op, Span span, Node *operand);
ParsedTerm extend_chain(Parser *parser, ParsedTerm left, Operator op, ParsedTerm right, Span span);
Node *apply_name(Node *name, NodeKind kind, const Node *children, Span span);
Node *make_read(Parser *parser, Node *name, const Node *subscripts, Span span);
NodeList append_node(NodeList list, Node *node);
StatementList append_statement(Parser *parser, StatementList list, StatementSyntax statement);
ParameterList append_parameter(Parser *parser, ParameterList list, ParameterSyntax parameter);
const ParameterSyntax *join_parameters(ParameterList inputs, ParameterList outputs);
Node *make_pick(Parser *parser, NodeList elements, const Node *subscript, Span span);
void add_function(Parser *parser, FunctionSyntax function);
void add_kernel(Parser *parser, KernelSyntax kernel);

// syntax_error.c; each is about the current token.
void report_token(Parser *parser, const char *message, const char *hint);
void report_unexpected(Parser *parser, const char *expected);
void report_character(Parser *parser);

#endif
