// The names of values. None may shadow another, but a function sees only its own.
#include "compiler/check/checker.h"

NameBinding *find_binding(const Checker *checker, NameId name) {
  NameBinding *binding = table_get(&checker->bindings, (uint32_t)name);
  return binding && binding->calls == checker->calls.count ? binding : NULL;
}

NameBinding *use_binding(Checker *checker, const Node *name) {
  NameBinding *binding = find_binding(checker, name->name);
  if (binding) return binding;
  const char *hint = recurrence_hint(checker, name);
  report_at(checker, name_span(checker, name),
            FORMAT(checker, "unknown name '%s'", name_of(checker, name)),
            hint ? hint : suggest_value(checker, name));
  return declare_name(checker, name, BINDING_MISSING);
}

static const char *describe(const NameBinding *binding) {
  switch (binding->kind) {
  case BINDING_SIZE: return "a size";
  case BINDING_INDEX: return "an index";
  case BINDING_TENSOR: return "a tensor";
  case BINDING_TYPE: return "a type variable";
  default: return "a value";
  }
}

static const char *shadowing_hint(const Checker *checker, const Node *name,
                                  const NameBinding *old) {
  if (old->undefined && name->kind == NODE_READ) return "to define an output, leave out 'let'";
  if ((old->kind == BINDING_TENSOR || old->kind == BINDING_VALUE) && old->loop != checker->loop)
    return "to update it in each pass, leave out 'let'; for a new value, choose another name";
  return "no value may shadow another: choose another name";
}

static void report_shadowing(Checker *checker, const Node *name, const NameBinding *old) {
  const char *text = name_of(checker, name);
  report_error(checker, (Diagnostic){
                            .span = name_span(checker, name),
                            .message = FORMAT(checker, "'%s' is already the name of %s", text,
                                              describe(old)),
                            .note_span = name_span(checker, old->name),
                            .note = FORMAT(checker, "'%s' is declared here", text),
                            .hint = shadowing_hint(checker, name, old),
                        });
}

// Where the name is taken, neither meaning can be trusted, so the new binding is faulty.
NameBinding *declare_name(Checker *checker, const Node *name, BindingKind kind) {
  const NameBinding *old = find_binding(checker, name->name);
  if (old && old->kind != BINDING_MISSING) {
    report_shadowing(checker, name, old);
    kind = BINDING_FAULTY;
  }
  NameBinding *binding = checker->spare ? checker->spare : NEW(checker->arena, NameBinding);
  checker->spare = binding->before;
  *binding = (NameBinding){.kind = kind,
                           .calls = checker->calls.count,
                           .name = name,
                           .loop = checker->loop,
                           .hidden = table_get(&checker->bindings, (uint32_t)name->name),
                           .before = checker->innermost};
  table_put(&checker->bindings, (uint32_t)name->name, binding);
  return checker->innermost = binding;
}

// Declares the names that a faulty binder may have meant, so that their uses draw no more errors.
void excuse_names(Checker *checker, const Node *node) {
  LIST(const Node *) waiting = {0};
  PUSH(checker->arena, waiting, node);
  while (waiting.count) {
    node = waiting.items[--waiting.count];
    if (node->kind == NODE_NAME && !find_binding(checker, node->name))
      declare_name(checker, node, BINDING_MISSING);
    for (const Node *child = node_children(node); child; child = child->next)
      PUSH(checker->arena, waiting, child);
  }
}

void leave_scope(Checker *checker, const NameBinding *innermost) {
  while (checker->innermost != innermost) {
    NameBinding *binding = checker->innermost;
    table_put(&checker->bindings, (uint32_t)binding->name->name, binding->hidden);
    checker->innermost = binding->before;
    binding->before = checker->spare;
    checker->spare = binding;
  }
}
