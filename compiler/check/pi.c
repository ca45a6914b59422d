// `pi` is a constant only in a kernel or function that has no value or index of that name anywhere,
// so that one name never means two things there.
#include "compiler/check/checker.h"

#include <string.h>

static bool is_named(const Node *node, NameId pi) {
  return (node->kind == NODE_NAME || node->kind == NODE_READ || node->kind == NODE_NAMED) &&
         node->name == pi;
}

// Among names, targets, or binders of any form.
static bool lists(const Node *node, NameId pi) {
  for (; node; node = node->next) {
    const Node *name = node->kind == NODE_COMPARISON ? node->first : node;
    if (name != node && name->next->next) name = name->next;
    if (is_named(name, pi)) return true;
  }
  return false;
}

static bool reduces_over(const Node *node, NameId pi) {
  for (; node; node = node->next)
    if ((node->kind == NODE_REDUCTION && lists(node->first->next, pi)) ||
        reduces_over(node_children(node), pi))
      return true;
  return false;
}

static bool statements_declare(const StatementSyntax *statement, NameId pi) {
  for (; statement; statement = statement->next) {
    const Node *target = statement->target;
    if (lists(target, pi) || (target && lists(node_children(target), pi)) ||
        lists(statement->binders, pi) || statements_declare(statement->body, pi))
      return true;
    const Node *parts[] = {target, statement->value, statement->binders, statement->condition};
    for (int i = 0; i < COUNT_OF(parts); i++)
      if (reduces_over(parts[i], pi)) return true;
  }
  return false;
}

// Sizes and parameters need no search, as they are in scope throughout.
bool means_pi(Checker *checker, const Node *name) {
  if (name->kind != NODE_NAME || strcmp(name_of(checker, name), "pi") != 0 ||
      find_binding(checker, name->name))
    return false;
  if (checker->calls.count) {
    const Node *call = checker->calls.items[checker->calls.count - 1];
    int function = checker->file->names.items[call->name].function;
    const FunctionSyntax *syntax = &checker->file->functions.items[function];
    for (const StatementSyntax *let = syntax->lets; let; let = let->next) {
      count_steps(checker, 1, name->span);
      if (is_named(let->target, name->name)) return false;
    }
    return true;
  }
  if (checker->without_pi != checker->syntax &&
      statements_declare(checker->syntax->statements, name->name))
    return false;
  checker->without_pi = checker->syntax;
  return true;
}
