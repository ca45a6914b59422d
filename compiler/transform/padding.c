#include "compiler/transform/padding.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/copy.h"
#include "compiler/transform/cut.h"
#include "runtime/base/text.h"

enum { MOST_IMAGES = 8 }; // of one statement
enum { LONGEST_STEP = 1 << 16 };

// Where a window stands along one dimension, before that is folded into the image.
typedef struct {
  const Expr *place; // null if the subscript is no such thing
  const Expr *low, *extent;
} PaddedWindow;

static bool is_outside(const Expr *expr, const void *place) { return expr != place; }

// Whether what `subscript` makes of `place` uses no other index and no data, and is not linear.
static bool folds(Arena *arena, const Expr *subscript, const Expr *place) {
  ExprList nodes = walk_all(arena, &subscript, 1, is_outside, place);
  bool has_fold = false;
  FOR_EACH (node, nodes) {
    Op op = (*node)->op;
    if (*node == place) continue;
    if (op == OP_INDEX || op == OP_READ || (op == OP_FLOOR_DIVIDE && (*node)->uses)) return false;
    has_fold |= (*node)->uses && (op == OP_MIN || op == OP_MAX || op == OP_ABS || op == OP_MODULO ||
                                  op == OP_SELECT);
  }
  return has_fold;
}

static const Expr *simplified(Rewrite *self, const Expr *expr, const Expr *const *args) {
  return simple_like(self->ir, expr, args);
}

// Whether `expr` is made of indices that a grid can cover, and of constants too small to make it
// wrap.
static bool is_tame(Arena *arena, const Expr *expr) {
  ExprList nodes = walk(arena, expr);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ || ((*node)->op == OP_INDEX && !is_rectangular(arena, *node)) ||
        (is_constant(*node) && !range_within((*node)->range, -LONGEST_STEP, LONGEST_STEP)))
      return false;
  return true;
}

static PaddedWindow window_of(Ir *ir, const Expr *subscript) {
  if (__builtin_popcountll(subscript->uses) < 2 || subscript->nesting) return (PaddedWindow){0};
  ExprList nodes = walk(ir->arena, subscript);
  const Expr *place = NULL;
  FOR_EACH (node, nodes)
    if (!place && (*node)->uses == subscript->uses) place = *node;
  if (!place || place->type != TYPE_I64 || !folds(ir->arena, subscript, place))
    return (PaddedWindow){0};
  Rewrite *simplifying = rewrite_create(ir);
  simplifying->after = simplified;
  const Expr *plain = rewrite(simplifying, place);
  if (!is_tame(ir->arena, place) || !is_tame(ir->arena, plain)) return (PaddedWindow){0};
  const Expr *low = launch_bound(ir, plain, false), *high = launch_bound(ir, plain, true);
  return low && high ? (PaddedWindow){place, low, shifted(ir, minus(ir, high, low), 1)}
                     : (PaddedWindow){0};
}

// Its other subscripts run over whole dimensions, so that any bounds error still names its tensor.
static bool slides_over_edges(Ir *ir, const Expr *read, Levels summed, bool needs_channels) {
  bool slides = false, has_channels = false;
  for (int d = 0; d < read->count; d++) {
    const Expr *at = read->args[d];
    bool is_whole = at->op == OP_INDEX && is_integer(index_low(at), 0) &&
                    index_end(at) == read->as.tensor->shape[d];
    if (!is_whole && !window_of(ir, at).place) return false;
    *(is_whole ? &has_channels : &slides) |= (at->uses & summed) != 0;
  }
  return slides && (has_channels || !needs_channels);
}

static ExprList find_windows(Ir *ir, const Tensor *statement, bool needs_channels) {
  ExprList reads = {0};
  if (!statement->value || !statement->value->nesting) return reads;
  ExprList nodes = walk(ir->arena, statement->value);
  FOR_EACH (node, nodes) {
    Levels summed = 0;
    const Expr *term = *node;
    for (; term->op == OP_SUM; term = reduction_body(term)) summed |= reduction_index(term)->uses;
    for (int i = 0; summed && i < 2 && reads.count < MOST_IMAGES; i++) {
      const Expr *factor = term->op == OP_MULTIPLY ? term->args[i] : term;
      if (factor->op == OP_READ && !list_holds(&reads, factor) &&
          slides_over_edges(ir, factor, summed, needs_channels))
        PUSH(ir->arena, reads, factor);
    }
  }
  return reads;
}

static const char *name_of_first_index(Arena *arena, const Expr *subscript) {
  ExprList nodes = walk(arena, subscript);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_INDEX && !(subscript->uses & ((*node)->uses - 1))) return (*node)->name;
  return NULL;
}

static const Expr *name_image(Copier *copier, const Tensor *reader, const Expr *read) {
  Ir *ir = copier->ir;
  const Tensor *image = version_of(copier, read->as.tensor);
  const Expr *in_image[MAX_RANK], *in_let[MAX_RANK];
  ExprList indices = {0};
  for (int d = 0; d < read->count; d++) {
    const Expr *at = read->args[d];
    PaddedWindow window = window_of(ir, at);
    const Expr *index =
        ir_index(ir, d, ir_integer(ir, 0), window.place ? window.extent : index_end(at),
                 name_of_first_index(ir->arena, at));
    PUSH(ir->arena, indices, index);
    in_image[d] = index, in_let[d] = at;
    if (!window.place) continue;
    ExprMap done = {.arena = ir->arena};
    map_put(&done, window.place, ir_op(ir, OP_ADD, index, window.low));
    in_image[d] = copy_plainly(copier, &done, at);
    in_let[d] = ir_op(ir, OP_SUBTRACT, window.place, window.low);
  }
  const Expr *value = ir_locate(ir_read(ir, image, in_image), read->span);
  const char *name = JOIN(ir->arena, image->name, "_padded");
  return ir_locate(ir_read(ir, add_let(copier, reader, name, indices, value), in_let), read->span);
}

static const Kernel *name_images(Ir *ir, const Kernel *kernel, bool needs_channels) {
  if (kernel->has_loops) return NULL;
  ExprList *reads = NEW_ARRAY(ir->arena, ExprList, kernel->tensors.count);
  for (int i = 0; i < kernel->tensors.count; i++)
    reads[i] = find_windows(ir, kernel->tensors.items[i], needs_channels);
  return copy_with_lets(ir, kernel, reads, name_image);
}

const Kernel *name_padded_images(Ir *ir, const Kernel *kernel) {
  return name_images(ir, kernel, false);
}

const Kernel *name_padded_operands(Ir *ir, const Kernel *kernel) {
  return name_images(ir, kernel, true);
}

bool is_padded_image(Arena *arena, const Expr *value) {
  for (int d = 0; value->op == OP_READ && d < value->count; d++) {
    ExprList nodes = walk(arena, value->args[d]);
    FOR_EACH (node, nodes)
      if ((*node)->op == OP_INDEX && folds(arena, value->args[d], *node)) return true;
  }
  return false;
}
