#include "compiler/schedule/window/values.h"

#include "compiler/codegen/accumulator.h"
#include "compiler/codegen/run.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/window/pieces.h"
#include "runtime/base/text.h"

enum { DEEPEST_STATEMENT = 3 };

const Expr *box_of(const WindowBlock *block, const Tensor *tensor) {
  Ir *ir = block->e->ir;
  return map_get(&block->boxes, address_of(ir, tensor, ir_integer(ir, 0)));
}

static const Expr *offset_in_memory(Ir *ir, const Piece *piece) {
  const Tensor *tensor = piece->tensor;
  if (tensor->buffer->strides || !tensor->rank) return tensor_offset(ir, tensor, piece->subscripts);
  Piece outer = *piece;
  outer.subscripts[piece->run_dimension] = ir_integer(ir, 0);
  return plus(ir, tensor_offset(ir, tensor, outer.subscripts),
              piece->subscripts[piece->run_dimension]);
}

static const Expr *offset_in_box(const WindowBlock *block, const PipelineStep *step,
                                 const Piece *piece) {
  Ir *ir = block->e->ir;
  const StepBox *box = &block->plan.boxes[step - block->pipeline->steps.items];
  const Expr *offset = ir_integer(ir, 0);
  for (int64_t d = piece->tensor->rank - 1, pitch = 1; d >= 0; pitch *= box->rows[d--].length) {
    if (d > piece->run_dimension) continue;
    Halo halo = step->halos[d];
    const Expr *place = piece->subscripts[d];
    int64_t unit = d == piece->run_dimension ? pitch : 1; // of the subscript, for each point
    if (halo.follows != NO_AXIS) {
      int64_t tile =
          (int64_t)block->tiling->points[halo.follows] * block->tiling->patches[halo.follows];
      const Expr *start = shifted(ir, scaled(ir, block->tiles[halo.follows], halo.scale * tile),
                                  box->rows[d].start);
      place = minus(ir, place, scaled(ir, start, unit));
    } else { // only a point whose result is dropped can stray
      int64_t last = box->rows[d].length * unit - (d == piece->run_dimension ? piece->width : 1);
      place =
          simple(ir, OP_MIN, simple(ir, OP_MAX, place, ir_integer(ir, 0)), ir_integer(ir, last));
    }
    offset = plus(ir, offset, scaled(ir, place, pitch / unit));
  }
  return offset;
}

static void load_piece(const WindowBlock *block, Piece *piece) {
  Emitter *e = block->e;
  Ir *ir = e->ir;
  const Tensor *tensor = piece->tensor;
  const PipelineStep *holder = step_holding(block->pipeline, tensor);
  int width, start = piece_start(piece, &width);
  const Expr *address =
      holder ? call(ir, TYPE_BOOL, ".at", box_of(block, tensor),
                    shifted(ir, offset_in_box(block, holder, piece), start), NULL)
             : address_of(ir, tensor, shifted(ir, offset_in_memory(ir, piece), start));
  const Expr *inside = holder ? ir_bool(ir, true) : piece_is_inside(ir, piece);
  bool is_guarded = !is_integer(inside, 1);
  const char *function =
      arena_printf(ir->arena, is_guarded ? "tk::load_inside<%d>" : "tk::load<%d>", width);
  Local *local = local_of_type(ir, JOIN(ir->arena, tensor->name, "_in"), tensor->type);
  local->type = "auto";
  const Expr *load =
      emit(e, call(ir, TYPE_BOOL, function, address, is_guarded ? inside : NULL, NULL));
  add_statement(e, (Statement){STATEMENT_DECLARE, local, .constant = true, .value = load});
  piece->holder = local_element(ir, local, TYPE_BOOL, (ExprList){0});
  piece->scope = e->scope;
}

static void emit_read(const WindowBlock *block, const Patch *patch, const Expr *read) {
  Emitter *e = block->e;
  const PieceElement *element = map_get(&patch->elements, read);
  Piece *piece = element->piece;
  if (piece->scope != e->scope) load_piece(block, piece);
  int width;
  const Expr *at = ir_integer(e->ir, element->at - piece_start(piece, &width));
  const Expr *value =
      local_element(e->ir, piece->holder->as.local, read->type, (ExprList){&at, 1, 1});
  if (uses_of_node(patch, read)->count > 1) { // or it would be unpacked at each use
    Local *local = local_like(e->ir, JOIN(e->ir->arena, piece->tensor->name, "_at"), read);
    add_statement(e, (Statement){STATEMENT_DECLARE, local, .constant = true, .value = value});
    value = local_element(e->ir, local, read->type, (ExprList){0});
  }
  map_put(&e->scope->values, read, value);
}

// An element that is used straight from the registers that it was loaded into.
typedef struct {
  const Expr *holder; // null if the node is no read
  int at;
  Type type;
} Loaded;

static Loaded as_loaded(const Patch *patch, const Expr *node) {
  const PieceElement *element = map_get(&patch->elements, node);
  if (!element) return (Loaded){.type = TYPE_COUNT};
  int width;
  return (Loaded){element->piece->holder, element->at - piece_start(element->piece, &width),
                  element->piece->tensor->type};
}

// Null unless `node` converts or pairs narrow elements in fewer instructions than unpacking takes.
static const Expr *quick_unpacking(Ir *ir, const Patch *patch, const Expr *node) {
  Loaded first = as_loaded(patch, node->args[0]),
         last = as_loaded(patch, node->args[node->count - 1]);
  if (!first.holder || first.type != last.type || type_info[first.type].bytes > 2) return NULL;
  if (node->op == OP_CAST && node->as.target == TYPE_F32 && type_is_integer(first.type))
    return call(ir, TYPE_F32, arena_printf(ir->arena, "tk::element_to_float<%d>", first.at),
                first.holder, NULL);
  if (!packs_a_pair(node) || (first.type != patch->step->paired.half && first.type != TYPE_U8))
    return NULL;
  return call(ir, TYPE_U32,
              arena_printf(ir->arena, "tk::elements_to_pair<%d, %d>", first.at, last.at),
              first.holder, last.holder, NULL);
}

static void emit_level(const WindowBlock *block, const Patch *patch, ExprList nodes, int level);

static bool needs_level(const Expr *expr, const void *level) {
  return expr->needs & level_bit(*(const int *)level);
}

// One loop serves all these reductions, which have the same index.
static void emit_loop(const WindowBlock *block, const Patch *patch, ExprList reductions) {
  Emitter *e = block->e;
  Arena *arena = e->ir->arena;
  const Expr *index = reduction_index(reductions.items[0]);
  Accumulator *accumulators = NEW_ARRAY(arena, Accumulator, reductions.count);
  ExprList terms = {0}, inside = {0};
  for (int i = 0; i < reductions.count; i++) {
    accumulators[i] = accumulator_declare(e, reductions.items[i], index, (ExprList){0});
    PUSH(arena, terms, reduction_body(reductions.items[i]));
  }
  ExprList under = walk_all(arena, terms.items, terms.count, needs_level, &index->as.number);
  ExprMap is_under = {.arena = arena};
  FOR_EACH (node, under) map_put(&is_under, *node, *node);
  FOR_EACH (node, patch->nodes)
    if (map_get(&is_under, *node)) PUSH(arena, inside, *node);
  Scope *around = e->scope;
  open_loop(e, index, false)->most_copies = 1;
  emit_level(block, patch, inside, index->as.number);
  for (int i = 0; i < terms.count; i++)
    accumulator_step(e, &accumulators[i], terms.items[i], index);
  leave_to(e, around);
  for (int i = 0; i < reductions.count; i++)
    map_put(&e->scope->values, reductions.items[i],
            emit(e, accumulator_result(e->ir, &accumulators[i])));
}

// Subscripts are left for the emitter, which spells each where it is needed.
static bool is_subscript(const Expr *node) {
  return node->type == TYPE_I64 && node->op != OP_SELECT &&
         op_info[node->op].form == FORM_ARITHMETIC;
}

// A variable pins a node to its place in the order. A short tree that one node reads needs none.
static void emit_operation(Emitter *e, const Patch *patch, ExprMap *depths, const Expr *node) {
  const Expr *converted = quick_unpacking(e->ir, patch, node);
  if (converted) {
    map_put(&e->scope->values, node, declare_constant(e, "t", converted));
    return;
  }
  int64_t depth = 1;
  for (int i = 0; i < node->count; i++) {
    const int *known = map_get(depths, node->args[i]);
    depth = larger(depth, known ? *known + 1 : 0);
  }
  if (uses_of_node(patch, node)->count == 1 && depth < DEEPEST_STATEMENT && !node->name) {
    map_put(depths, node, arena_copy(e->ir->arena, &(int){(int)depth}, sizeof(int)));
    return;
  }
  const Expr *value = emit(e, node);
  if (value->op != OP_LOCAL)
    map_put(&e->scope->values, node,
            declare_constant(e, node->type == TYPE_BOOL ? "holds" : "t", value));
}

// Those of `nodes` that belong in the loop at `level`, or outside all loops if that is a row's.
static void emit_level(const WindowBlock *block, const Patch *patch, ExprList nodes, int level) {
  Arena *arena = block->e->ir->arena;
  ExprList own = {0};
  FOR_EACH (node, nodes)
    if ((*node)->op != OP_INDEX && ((*node)->count || (*node)->op == OP_READ) &&
        (*node)->op != OP_LOCAL &&
        larger(levels_above((*node)->needs), patch->step->stage.rows.count) == level + 1)
      PUSH(arena, own, *node);
  ExprMap depths = {.arena = arena};
  for (int i = 0; i < own.count; i++) {
    const Expr *node = own.items[i];
    if (is_reduction(node)) {
      int first = i;
      while (i + 1 < own.count && is_reduction(own.items[i + 1]) &&
             own.items[i + 1]->nesting == node->nesting &&
             reduction_index(own.items[i + 1]) == reduction_index(node))
        i++;
      emit_loop(block, patch, list_slice(own, first, i + 1));
    } else if (node->op == OP_READ) {
      emit_read(block, patch, node);
    } else if (!is_subscript(node)) {
      emit_operation(block->e, patch, &depths, node);
    }
  }
}

void emit_patch(const WindowBlock *block, const Patch *patch) {
  emit_level(block, patch, patch->nodes, patch->step->stage.rows.count - 1);
}

const Expr *declare_shared_array(Emitter *e, const char *name, Type type, int offset) {
  Ir *ir = e->ir;
  Local *local = local_of_type(ir, name, TYPE_BOOL);
  local->type = "auto";
  const char *constructor = arena_printf(ir->arena, "tk::SharedArray<%s>", type_info[type].cuda);
  add_statement(
      e, (Statement){STATEMENT_DECLARE, local, .constant = true,
                     .value = call(ir, TYPE_BOOL, constructor, ir_integer(ir, offset), NULL)});
  return local_element(ir, local, TYPE_BOOL, (ExprList){0});
}
