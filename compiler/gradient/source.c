#include "compiler/gradient/source.h"

#include "compiler/gradient/algebra.h"
#include "compiler/gradient/scope.h"
#include "compiler/gradient/spell.h"
#include "compiler/ir/roots.h"

#include <string.h>

enum { WIDTH = 100, NARROWEST_PIECE = 24 };

// Tensors never change, and the source writes over its own. So each tensor shares the name of the
// one that takes its place, unless it is read after that.
typedef struct {
  int place, last_use; // in the kernel's list
  const Tensor *heir;  // whose name it shares, or null
  int parameter;       // that it is, or -1
  bool is_declared;
} Version;

typedef struct {
  Speller s;
  Text *out;
  Version *versions; // by number
  const ForLoop *loop;
} SourcePrinter;

static Version *version_of(const SourcePrinter *p, const Tensor *tensor) {
  return &p->versions[tensor->number];
}

// What a loop reads from outside is in use until the loop ends.
static void note_use(SourcePrinter *p, const Tensor *used, int place, const ForLoop *loop) {
  const Kernel *kernel = p->s.kernel;
  const ForLoop *outermost = NULL;
  for (; loop && !lies_in_loop(used->loop, loop); loop = loop->outer) outermost = loop;
  if (version_of(p, used)->last_use > place) return;
  while (outermost && place < kernel->tensors.count &&
         lies_in_loop(kernel->tensors.items[place]->loop, outermost))
    place++;
  version_of(p, used)->last_use = place;
}

static void find_uses(SourcePrinter *p) {
  const Kernel *kernel = p->s.kernel;
  Arena *arena = p->s.ir->arena;
  for (int place = 0; place < kernel->tensors.count; place++) {
    const Tensor *tensor = kernel->tensors.items[place];
    *version_of(p, tensor) =
        (Version){place, place, .parameter = tensor->kind == TENSOR_INPUT ? tensor->parameter : -1};
    ExprList roots = statement_roots(arena, tensor);
    ExprList nodes = walk_all(arena, roots.items, roots.count, NULL, NULL);
    FOR_EACH (node, nodes)
      if ((*node)->op == OP_READ) note_use(p, (*node)->as.tensor, place, tensor->loop);
    if (tensor->kind == TENSOR_FINAL)
      note_use(p, tensor->previous->next, place, NULL);
    else if (tensor->previous)
      note_use(p, tensor->previous, place,
               tensor->kind == TENSOR_CARRIED ? tensor->loop->outer : tensor->loop);
  }
  for (int i = 0; i < kernel->parameters.count; i++) {
    const Tensor *result = kernel->parameters.items[i].result;
    if (result) version_of(p, result)->parameter = i;
  }
}

static bool may_write_over(const SourcePrinter *p, const Tensor *old, const Tensor *by) {
  const Version *version = version_of(p, old);
  bool is_inout = old->kind == TENSOR_INPUT && old->parameter == by->parameter &&
                  p->s.kernel->parameters.items[old->parameter].role == ROLE_INOUT;
  return !version->heir && (version->parameter < 0 || is_inout) &&
         version->last_use <= version_of(p, by)->place;
}

// The first of the tensors that share a name with this one and lead up to it, within `loop`.
static const Tensor *ancestor_of(const SourcePrinter *p, const Tensor *tensor,
                                 const ForLoop *loop) {
  while (tensor->previous &&
         (tensor->kind == TENSOR_FINAL || version_of(p, tensor->previous)->heir == tensor) &&
         lies_in_loop(tensor->previous->loop, loop))
    tensor = tensor->previous;
  return tensor;
}

static void find_heirs(SourcePrinter *p) {
  FOR_EACH (statement, p->s.kernel->tensors) {
    const Tensor *tensor = *statement, *previous = tensor->previous;
    if (tensor->kind != TENSOR_FINAL) {
      if (previous && may_write_over(p, previous, tensor)) version_of(p, previous)->heir = tensor;
      continue;
    }
    const Tensor *next = previous->next, *first = ancestor_of(p, next, previous->loop);
    const Tensor *last = previous;
    while (version_of(p, last)->heir) last = version_of(p, last)->heir;
    bool replaces = next->loop == previous->loop && !version_of(p, next)->heir &&
                    first->kind != TENSOR_CARRIED &&
                    version_of(p, last)->last_use + (first->kind == TENSOR_UPDATED) <=
                        version_of(p, first)->place;
    if (replaces) version_of(p, next)->heir = tensor;
    version_of(p, last)->heir = tensor;
  }
}

// What takes an inout's place lies in its memory, even if a later statement defines that anew.
static void pass_on_parameters(SourcePrinter *p) {
  FOR_EACH (tensor, p->s.kernel->tensors) {
    const Version *version = version_of(p, *tensor);
    if (version->heir && version->parameter >= 0)
      version_of(p, version->heir)->parameter = version->parameter;
  }
}

static void name_tensors(SourcePrinter *p) {
  const Kernel *kernel = p->s.kernel;
  const char **names = p->s.tensor_names;
  FOR_EACH (size, kernel->sizes) take_name(&p->s.values, *size);
  FOR_EACH (variable, kernel->type_variables) take_name(&p->s.values, *variable);
  FOR_EACH (parameter, kernel->parameters) take_name(&p->s.values, parameter->name);
  // The user's statements choose first.
  for (int is_users = 1; is_users >= 0; is_users--)
    FOR_EACH (tensor, kernel->tensors) {
      const Version *version = version_of(p, *tensor);
      if (version->heir || ((*tensor)->span.end != 0) != is_users) continue;
      names[(*tensor)->number] = version->parameter < 0
                                     ? take_name(&p->s.values, (*tensor)->name)
                                     : kernel->parameters.items[version->parameter].name;
    }
  for (int place = kernel->tensors.count - 1; place >= 0; place--) {
    const Tensor *tensor = kernel->tensors.items[place];
    Version *version = version_of(p, tensor);
    if (!version->heir) continue;
    if (version_of(p, version->heir)->heir) version->heir = version_of(p, version->heir)->heir;
    names[tensor->number] = names[version->heir->number];
  }
}

static Version *last_version(const SourcePrinter *p, const Tensor *tensor) {
  const Tensor *heir = version_of(p, tensor)->heir;
  return version_of(p, heir ? heir : tensor);
}

static int indent_of(const SourcePrinter *p) { return p->loop ? 4 + 2 * p->loop->depth : 2; }

// Where to break a long line: before the loosest operator that is inside the fewest brackets.
static size_t find_break(const char *line, size_t room) {
  static const char *const OPERATORS[] = {" -> ", " for ", " if ", " ? ", " : ", " && ",
                                          " + ",  " - ",   ", ",   " * ", " / "};
  static const int LOOSENESS[] = {0, 0, 0, 1, 1, 2, 3, 3, 4, 5, 5};
  size_t best = 0;
  int depth = 0, squares = 0, lowest = INT32_MAX;
  for (size_t at = 0; line[at] && (at < room || !best); at++) {
    depth += (line[at] == '(') - (line[at] == ')');
    squares += (line[at] == '[') - (line[at] == ']');
    for (int i = 0; i < COUNT_OF(OPERATORS) && at >= NARROWEST_PIECE; i++) {
      int score = 8 * (depth + 4 * squares) + LOOSENESS[i];
      if (strncmp(line + at, OPERATORS[i], strlen(OPERATORS[i])) != 0 || score > lowest) continue;
      lowest = score;
      best = at + (line[at] == ',');
    }
  }
  return best;
}

// Moves the speller's text to the output.
static void end_line(SourcePrinter *p, int indent) {
  const char *line = text_string(p->s.text), *end = line + p->s.text->length;
  for (int lead = indent;; lead = indent + 4) {
    size_t room = lead < WIDTH / 2 ? (size_t)(WIDTH - lead) : WIDTH / 2,
           left = (size_t)(end - line);
    size_t length = left > room ? find_break(line, room) : 0;
    text_printf(p->out, "%*s%.*s\n", lead, "", (int)(length ? length : left), line);
    if (!length) break;
    line += length + 1;
  }
  *p->s.text = (Text){.arena = p->s.ir->arena};
}

static void print_definition(SourcePrinter *p, const Tensor *tensor, ExprList axes,
                             const Expr *value) {
  Speller *s = &p->s;
  Version *last = last_version(p, tensor);
  bool is_new = !last->is_declared && last->parameter < 0;
  last->is_declared = true;
  ExprList uses = {&value, 1, 1};
  const char **known = axis_names(s->style, tensor->name, tensor->rank);
  read_index_names(s, tensor->span, known, tensor->rank);
  for (int is_known = 1; is_known >= 0; is_known--)
    for (int d = 0; d < axes.count; d++)
      if ((known[d] != NULL) == is_known) name_index(s, axes.items[d], known[d], uses);
  if (is_new) {
    text_printf(s->text, "let %s", s->tensor_names[tensor->number]);
    for (int d = 0; d < axes.count; d++) {
      text_add(s->text, d ? ", " : "[");
      spell_binder(s, axes.items[d], uses);
      if (value->needs) known[d] = s->index_names[d];
    }
    text_add(s->text, axes.count ? "] = " : " = ");
    spell_typed(s, value);
  } else {
    spell_read(s, tensor, axes.items);
    text_add(s->text, " = ");
    spell_stored(s, value, last->parameter < 0 ? value->type : tensor->type);
  }
  s->in_scope.count -= axes.count;
  end_line(p, indent_of(p));
}

static void print_copy_unless_named_alike(SourcePrinter *p, const Tensor *to, const Tensor *from) {
  if (last_version(p, to) == last_version(p, from)) return;
  print_definition(p, to, tensor_axes(p->s.ir, from), element_of(p->s.ir, from));
}

static void print_update(SourcePrinter *p, const Tensor *tensor) {
  static const char *const SIGNS[] = {[UPDATE_ASSIGN] = " = ",
                                      [UPDATE_ADD] = " += ",
                                      [UPDATE_MAX] = " max= ",
                                      [UPDATE_MIN] = " min= "};
  Speller *s = &p->s;
  print_copy_unless_named_alike(p, tensor, tensor->previous);
  ExprList uses = statement_roots(s->ir->arena, tensor);
  PUSH(s->ir->arena, uses, ir_read(s->ir, tensor, tensor->subscripts));
  FOR_EACH (index, tensor->indices)
    name_index(s, *index, tensor->span.end ? (*index)->name : NULL, uses);
  spell_read(s, tensor, tensor->subscripts);
  text_add(s->text, SIGNS[tensor->update]);
  if (tensor->update == UPDATE_ADD)
    spell_widened(s, tensor->value);
  else
    spell_stored(s, tensor->value,
                 last_version(p, tensor)->parameter < 0 ? tensor->value->type : tensor->type);
  for (int i = 0; i < tensor->indices.count && !tensor->is_slice; i++) {
    text_add(s->text, i ? ", " : " for ");
    spell_binder(s, tensor->indices.items[i], uses);
  }
  if (!is_true(tensor->condition)) {
    text_add(s->text, " if ");
    spell_typed(s, tensor->condition);
  }
  s->in_scope.count -= tensor->indices.count;
  end_line(p, indent_of(p));
}

// Only an output can be defined slice by slice.
static void print_start(SourcePrinter *p, const Tensor *carried) {
  Ir *ir = p->s.ir;
  if (carried->previous)
    print_copy_unless_named_alike(p, carried, carried->previous);
  else if (last_version(p, carried)->parameter < 0)
    print_definition(p, carried, tensor_axes(ir, carried),
                     ir_constant(ir, type_info[carried->type].computed, (Value){0}));
}

static void open_loop(SourcePrinter *p, const ForLoop *loop) {
  Speller *s = &p->s;
  FOR_EACH (tensor, s->kernel->tensors)
    if ((*tensor)->kind == TENSOR_CARRIED && (*tensor)->loop == loop) print_start(p, *tensor);
  const char *name = free_index_name(s, loop->name);
  map_put(&s->counters, loop->counter, name);
  PUSH(s->ir->arena, s->in_scope, name);
  text_add(s->text, "for ");
  if (loop->downward || !is_integer(loop->low, 0)) {
    spell_bound(s, loop->downward ? loop->end : loop->low);
    text_add(s->text, loop->downward ? " > " : " <= ");
  }
  text_printf(s->text, loop->downward ? "%s >= " : "%s < ", name);
  spell_bound(s, loop->downward ? loop->low : loop->end);
  text_add(s->text, " {");
  end_line(p, indent_of(p));
  p->loop = loop;
}

static void close_loop(SourcePrinter *p) {
  FOR_EACH (tensor, p->s.kernel->tensors)
    if ((*tensor)->kind == TENSOR_CARRIED && (*tensor)->loop == p->loop)
      print_copy_unless_named_alike(p, *tensor, (*tensor)->next);
  p->s.in_scope.count--;
  p->loop = p->loop->outer;
  text_printf(p->out, "%*s}\n", indent_of(p), "");
}

static void print_statement(SourcePrinter *p, const Tensor *tensor) {
  while (!lies_in_loop(tensor->loop, p->loop)) close_loop(p);
  while (p->loop != tensor->loop) open_loop(p, loop_inside(tensor, p->loop));
  if (tensor->kind == TENSOR_UPDATED)
    print_update(p, tensor);
  else if (tensor->value)
    print_definition(p, tensor, tensor->indices, tensor->value);
}

// The type variables, and the sizes that no shape mentions.
static void print_extras(SourcePrinter *p) {
  const Kernel *kernel = p->s.kernel;
  Arena *arena = p->s.ir->arena;
  bool *is_mentioned = NEW_ARRAY(arena, bool, kernel->sizes.count);
  FOR_EACH (parameter, kernel->parameters) {
    ExprList nodes = walk_all(arena, parameter->shape, parameter->rank, NULL, NULL);
    FOR_EACH (node, nodes)
      if ((*node)->op == OP_SIZE) is_mentioned[(*node)->as.number] = true;
  }
  int count = 0;
  FOR_EACH (name, kernel->type_variables)
    text_printf(p->s.text, "%s%s", count++ ? ", " : "[", *name);
  for (int i = 0; i < kernel->sizes.count; i++)
    if (!is_mentioned[i])
      text_printf(p->s.text, "%s%s", count++ ? ", " : "[", kernel->sizes.items[i]);
  if (count) text_add(p->s.text, "]");
}

static void print_parameter(Speller *s, const Parameter *parameter) {
  int variable = parameter->type_variable;
  text_printf(s->text, "%s%s: %s", parameter->role == ROLE_INOUT ? "inout " : "", parameter->name,
              variable < 0 ? spelled_type(s, parameter->type)
                           : s->kernel->type_variables.items[variable]);
  if (parameter->role == ROLE_SCALAR) return;
  text_add(s->text, "[");
  for (int d = 0; d < parameter->rank; d++) {
    if (d) text_add(s->text, ", ");
    if (d == parameter->axes) text_add(s->text, "...");
    spell_bound(s, parameter->shape[d]);
  }
  text_add(s->text, "]");
}

static void print_signature(SourcePrinter *p) {
  Speller *s = &p->s;
  text_printf(s->text, "kernel %s", s->kernel->name);
  print_extras(p);
  text_add(s->text, "(");
  bool has_outputs = false;
  FOR_EACH (parameter, s->kernel->parameters) {
    if (parameter->role == ROLE_OUTPUT && !has_outputs)
      text_add(s->text, ") -> (");
    else if (parameter != s->kernel->parameters.items)
      text_add(s->text, ", ");
    has_outputs |= parameter->role == ROLE_OUTPUT;
    print_parameter(s, parameter);
  }
  text_add(s->text, ") {");
  end_line(p, 0);
}

void print_source(Text *text, Ir *ir, const Kernel *kernel, SourceStyle *style) {
  Arena *arena = ir->arena;
  int count = 0;
  FOR_EACH (tensor, kernel->tensors)
    if ((*tensor)->number >= count) count = (*tensor)->number + 1;
  Text line = {.arena = arena};
  SourcePrinter p = {{ir, &line, kernel, style, TYPE_F32, .values.taken.arena = arena,
                      .tensor_names = NEW_ARRAY(arena, const char *, count),
                      .counters.arena = arena, .constants.arena = arena},
                     text,
                     NEW_ARRAY(arena, Version, count),
                     NULL};
  FOR_EACH (parameter, kernel->parameters)
    if (parameter->type == TYPE_F64) p.s.default_float = TYPE_F64;
  find_uses(&p);
  find_heirs(&p);
  pass_on_parameters(&p);
  name_tensors(&p);
  print_signature(&p);
  FOR_EACH (tensor, kernel->tensors) print_statement(&p, *tensor);
  while (p.loop) close_loop(&p);
  text_add(text, "}\n");
}
