// A file as it was written. Nothing changes it after the parse, so threads may share it.
#ifndef TKC_GRAMMAR_AST_H
#define TKC_GRAMMAR_AST_H

#include "grammar/source.h"

#include <stdbool.h>
#include <stdint.h>

enum { MAX_SOURCE_BYTES = 4 << 20, MAX_NESTING = 256 };

// A place in the file's list of names: equal spellings have one.
typedef int NameId;

// X(id, spelling, level); those of one level form a chain.
#define OPERATORS(X)                                                                               \
  X(OR, "||", 1)                                                                                   \
  X(AND, "&&", 2)                                                                                  \
  X(LESS, "<", 3)                                                                                  \
  X(LESS_EQUAL, "<=", 3)                                                                           \
  X(GREATER, ">", 3)                                                                               \
  X(GREATER_EQUAL, ">=", 3)                                                                        \
  X(EQUAL, "==", 3)                                                                                \
  X(NOT_EQUAL, "!=", 3)                                                                            \
  X(BIT_OR, "|", 4)                                                                                \
  X(BIT_XOR, "^", 5)                                                                               \
  X(BIT_AND, "&", 6)                                                                               \
  X(SHIFT_LEFT, "<<", 7)                                                                           \
  X(SHIFT_RIGHT, ">>", 7)                                                                          \
  X(ADD, "+", 8)                                                                                   \
  X(SUBTRACT, "-", 8)                                                                              \
  X(MULTIPLY, "*", 9)                                                                              \
  X(DIVIDE, "/", 9)                                                                                \
  X(FLOOR_DIVIDE, "//", 9)                                                                         \
  X(MODULO, "%", 9)                                                                                \
  X(NEGATE, "-", 10)                                                                               \
  X(NOT, "!", 10)                                                                                  \
  X(BIT_NOT, "~", 10)

#define OPERATOR_ID(id, ...) OPERATOR_##id,
typedef enum { OPERATORS(OPERATOR_ID) } Operator;
#undef OPERATOR_ID

typedef enum {
  NODE_INTEGER,
  NODE_REAL,
  NODE_BOOL,
  NODE_NAME,
  // The rest have children.
  NODE_READ,       // `name` at its children
  NODE_CALL,       // `name` of its children
  NODE_REDUCTION,  // `name`; the body, then the binders
  NODE_RANKED,     // a reduction, then the arguments that follow its body
  NODE_TABLE,      // its elements, in brackets
  NODE_PICK,       // a table's elements, then its subscript
  NODE_NAMED,      // `name` = one child: an argument of a call, or a derived size
  NODE_AXES,       // `...` before one child, a name, in a parameter's shape
  NODE_UNARY,      // `op` of one child
  NODE_POWER,      // the base, then the exponent
  NODE_CHOICE,     // the condition, then the two sides
  NODE_CHAIN,      // two or more, combined from the left: a long sum is flat, not deep
  NODE_COMPARISON, // two or more, each compared with the one before
} NodeKind;

typedef struct Node Node;
struct Node {
  uint8_t kind;   // a NodeKind
  uint8_t op;     // an Operator
  uint8_t joiner; // the Operator before this node in a chain or comparison
  NameId name;
  Span span;
  const Node *next; // its sibling
  union {
    const Node *first; // child
    int64_t integer;   // or bool
    double real;
  };
};

typedef struct {
  const char *text;
  int function, kernel; // the first one of this name, or -1
  // The reads and targets that have this name alone as a subscript, ordered by where they end.
  LIST(const Node *) subscripted;
} Name;

typedef enum {
  STATEMENT_LET,
  STATEMENT_ASSIGN,
  STATEMENT_ADD,
  STATEMENT_SUBTRACT,
  STATEMENT_MAX,
  STATEMENT_MIN,
  STATEMENT_CALL, // with no target
  STATEMENT_LOOP, // with only `binders` and `body`
} StatementSyntaxKind;

typedef struct StatementSyntax StatementSyntax;
struct StatementSyntax {
  StatementSyntaxKind kind;
  Span span;
  const Node *target; // a name or a read; it has siblings where a call gives several results
  const Node *value;
  const Node *binders, *condition; // after `for` and `if`, or null
  const StatementSyntax *body;
  const StatementSyntax *next;
};

typedef struct {
  const Node *name;
  const Node *parameters; // names
  const StatementSyntax *lets;
  const Node *value;
} FunctionSyntax;

typedef struct ParameterSyntax ParameterSyntax;
struct ParameterSyntax {
  const Node *name;
  const Node *type; // a name, or a read whose subscripts are the shape
  bool inout, output;
  Span span;
  const ParameterSyntax *next;
};

typedef struct {
  const Node *name;
  Span span;
  const Node *declared; // in brackets: names, and derived sizes
  const ParameterSyntax *parameters;
  const StatementSyntax *statements;
} KernelSyntax;

typedef struct {
  const Source *source;
  LIST(Name) names;
  LIST(FunctionSyntax) functions;
  LIST(KernelSyntax) kernels;
} File;

static inline const Node *node_children(const Node *node) {
  return node->kind >= NODE_READ ? node->first : NULL;
}

// Of `node` and the siblings after it.
static inline int node_count(const Node *node) {
  int count = 0;
  for (; node; node = node->next) count++;
  return count;
}

static inline const char *node_name(const File *file, const Node *node) {
  return file->names.items[node->name].text;
}

#endif
