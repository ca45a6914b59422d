#include "compiler/schedule/attention/hooks.h"

#include "compiler/codegen/shape.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/attention/ahead.h"
#include "compiler/schedule/attention/dropout.h"
#include "compiler/schedule/attention/factor.h"
#include "compiler/schedule/attention/matrix.h"
#include "compiler/schedule/attention/tiling.h"
#include "compiler/schedule/attention/writer.h"
#include "compiler/specialise/arithmetic.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>

static const Expr *no_hook(Ir *ir) { return spelled(ir, TYPE_BOOL, "tk::NoHook()"); }

// The end of a row's keys. It leaves none if an operand is empty, as TMA has no map for that.
static const Expr *fetchable_end(Ir *ir, const Attention *attention) {
  const Matrix matrices[] = {attention->queries, attention->keys, attention->values};
  const Expr *exist = ir_bool(ir, true);
  for (int i = 0; attention->tiling.on_wgmma && i < COUNT_OF(matrices) && matrices[i].read; i++) {
    const Expr *read = matrices[i].read;
    if (is_integer(tensor_holds(ir, read->as.tensor, read->args), 1)) continue;
    for (int d = 0; d < read->count; d++)
      exist = both(ir, exist, below(ir, ir_integer(ir, 0), read->as.tensor->shape[d]));
  }
  return simple(ir, OP_SELECT, exist, attention->taken.end, attention->taken.first);
}

static const Expr *check_hook(HookWriter *writer) {
  Hook hook = hook_start(writer, false);
  const Expr *lambda = open_lambda(writer->e, "check", hook.key, NULL);
  const Expr *fault = emit(writer->e, hook_value(&hook, writer->attention->fault));
  add_statement(writer->e, (Statement){STATEMENT_REPORT, .value = fault});
  hook_end(&hook);
  return lambda;
}

static const Expr *occupied_hook(HookWriter *writer) {
  Hook hook = hook_start(writer, false);
  const Expr *lambda = open_lambda(writer->e, "is_occupied", hook.row, hook.key, NULL);
  hook_return(&hook, hook_value(&hook, writer->attention->occupied));
  return lambda;
}

const Expr *range_hook(HookWriter *writer, IndexBounds taken, const Expr *part) {
  Ir *ir = writer->c->ir;
  const Attention *attention = writer->attention;
  Hook hook = hook_start(writer, false);
  const Expr *lambda = open_lambda(writer->e, "keys", hook.row, NULL);
  const Expr *range = call(ir, TYPE_BOOL, "tk::key_range", taken.first, taken.end, NULL);
  if (part) {
    const char *function = arena_printf(ir->arena, "tk::key_part<%d, %d>",
                                        (int)part->range.high + 1, attention->tiling.keys);
    range = call(ir, TYPE_BOOL, function, range, part, NULL);
  }
  hook_return(&hook, hook_value(&hook, range));
  if (attention->occupied) {
    const char *function = arena_printf(ir->arena, "tk::sparse_keys<%d>", attention->tiling.keys);
    return call(ir, TYPE_BOOL, function, lambda, occupied_hook(writer), NULL);
  }
  return attention->fault ? call(ir, TYPE_BOOL, "tk::with_extra", lambda, check_hook(writer), NULL)
                          : lambda;
}

const Expr *matrix_corner(HookWriter *writer, Matrix matrix, bool of_keys) {
  Ir *ir = writer->c->ir;
  const Attention *attention = writer->attention;
  MatrixBoxes boxes;
  find_boxes(ir, attention, attention->tiling, of_keys, matrix, &boxes);
  const Expr *args[MAX_MAP_RANK + 1] = {add_view(ir, &writer->function->views, boxes.view)};
  for (int d = 0; d < boxes.view.rank; d++) args[d + 1] = boxes.corner[d];
  return ir_node(ir, OP_CALL, TYPE_BOOL, (Payload){.function = "tk::boxes_at"}, boxes.view.rank + 1,
                 args);
}

// Whether a row that a bad gather leads outside its tensor should read as NaNs. A masked key's
// score is never used, but its values are multiplied by 0. So values stay zeros where the key's own
// NaN will show the same bad gather.
static bool shows_bad_rows(Ir *ir, const Attention *attention, Matrix matrix, const Expr *inside) {
  const Expr *const *key = row_start(ir, attention->keys);
  return is_led_by_data(ir->arena, matrix.read->args, matrix.read->count) &&
         (matrix.read == attention->keys.read ||
          inside != tensor_holds(ir, attention->keys.read->as.tensor, key));
}

static const Expr *row_address(Ir *ir, const Attention *attention, Matrix matrix) {
  const Tensor *tensor = matrix.read->as.tensor;
  const Expr *const *start = row_start(ir, matrix);
  const Expr *offset = tensor_offset(ir, tensor, start), *inside = tensor_holds(ir, tensor, start);
  if (!is_integer(inside, 1)) offset = simple(ir, OP_SELECT, inside, offset, ir_integer(ir, 0));
  const Expr *address = ir_node(ir, OP_ADDRESS, TYPE_BOOL, (Payload){.tensor = tensor}, 1, &offset);
  if (is_integer(inside, 1)) return address;
  const char *helper =
      shows_bad_rows(ir, attention, matrix, inside) ? "tk::row_or_nans" : "tk::row_if";
  return call(ir, TYPE_BOOL, helper, inside, address, NULL);
}

static const Expr *as_page(Ir *ir, const Attention *attention, Matrix matrix, const Expr *boxes) {
  const Expr *inside = tensor_holds(ir, matrix.read->as.tensor, row_start(ir, matrix));
  if (!shows_bad_rows(ir, attention, matrix, inside)) inside = ir_bool(ir, true);
  return call(ir, TYPE_BOOL, "tk::page_or_nans", inside, boxes, NULL);
}

static const Expr *matrix_hook(HookWriter *writer, Matrix matrix, bool of_keys, bool in_boxes) {
  Ir *ir = writer->c->ir;
  if (!matrix.read) return no_hook(ir);
  Hook hook = hook_start(writer, false);
  const char *name =
      arena_printf(ir->arena, in_boxes ? "%s_box" : "%s_at", matrix.read->as.tensor->name);
  const Expr *lambda = open_lambda(writer->e, name, of_keys ? hook.key : hook.row, NULL);
  const Expr *start = in_boxes ? matrix_corner(writer, matrix, of_keys)
                               : row_address(ir, writer->attention, matrix);
  if (in_boxes && of_keys && writer->attention->tiling.page_rows)
    start = as_page(ir, writer->attention, matrix, start);
  hook_return(&hook, hook_value(&hook, start));
  if (!matrix.scale) return lambda;
  hook = hook_start(writer, false);
  const Expr *scale = open_lambda(writer->e, "scale", hook.key, NULL);
  hook_return(&hook, hook_value(&hook, matrix.scale));
  return call(ir, TYPE_BOOL, "tk::with_extra", lambda, scale, NULL);
}

static bool is_fixed_in_a_tile(Ir *ir, const Attention *attention, const Expr *expr) {
  return !depends(expr, attention->key) && !varies_in_a_tile(attention, expr) &&
         !contains(ir->arena, expr, held(ir, HELD_DOT)) &&
         !contains(ir->arena, expr, held(ir, HELD_EXPONENTIAL));
}

static const Expr *fold_factors(Rewrite *self, const Expr *expr, const Expr *const *args) {
  Ir *ir = self->ir;
  if (!is_scaling(expr) || expr->type != TYPE_F32) return NULL;
  const Expr *rest = NULL, *inner_rest = NULL, *node = simple_like(ir, expr, args);
  double factor = positive_factor(node, &rest);
  if (!factor) return node;
  double inner = is_scaling(rest) ? positive_factor(rest, &inner_rest) : 0;
  return times(ir, inner ? inner_rest : rest,
               ir_real(ir, TYPE_F32, inner ? inner * factor : factor));
}

// The last bit of what is compared or rounded to a whole number may decide the result.
static const Expr *keep_what_decides(Rewrite *self, const Expr *expr) {
  (void)self;
  Op op = expr->op;
  bool rounds = op == OP_FLOOR || op == OP_CEIL || op == OP_TRUNC || op == OP_ROUND;
  return rounds || !type_is_float(expr->type) ? expr : NULL;
}

const Expr *with_folded_factors(Ir *ir, const Expr *expr) {
  Rewrite *folding = rewrite_create(ir);
  folding->before = keep_what_decides;
  folding->after = fold_factors;
  return rewrite(folding, expr);
}

void hoist_fixed_reads(HookWriter *writer, const Expr *expr) {
  Ir *ir = writer->c->ir;
  Hook outside = hook_start(writer, false);
  ExprList nodes = walk_all(ir->arena, &expr, 1, outside_reductions, NULL), loads = {0};
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ && is_fixed_in_a_tile(ir, writer->attention, *node) &&
        !depends(*node, writer->attention->part))
      PUSH(ir->arena, loads, hook_value(&outside, *node));
  hoist(writer->e, loads, 0);
}

// A function of (x, row, key, pair), where x is `given`.
static const Expr *element_hook(HookWriter *writer, const char *name, const Expr *expr,
                                Held given) {
  Ir *ir = writer->c->ir;
  if (!expr) return no_hook(ir);
  if (expr == held(ir, given)) return spelled(ir, TYPE_BOOL, "tk::Unchanged()");
  hoist_fixed_reads(writer, expr);
  Hook hook = hook_start(writer, true);
  const Expr *pair = int_parameter(ir, "pair", index_low(hook.key_index),
                                   shifted(ir, index_end(hook.key_index), -1));
  const Expr *draw = shared_draw(writer, expr), *word = NULL;
  if (draw) expr = hook_takes_draw(&hook, expr, draw, &word);
  const Expr *lambda =
      open_lambda(writer->e, name, hook_takes(&hook, given), hook.row, hook.key, pair, word, NULL);
  hook_return(&hook,
              hook_value(&hook, with_paired_reads(&hook, with_folded_factors(ir, expr), pair)));
  return draw ? with_draws(writer, lambda, draw) : lambda;
}

// Takes the factors that are the same for a whole tile out of `*score`, and gives their product.
static const Expr *peel_scale(Ir *ir, const Attention *attention, const Expr **score) {
  const Expr *scale = NULL;
  while (is_scaling(*score)) {
    const Expr *const *args = (*score)->args;
    int side = (*score)->op == OP_MULTIPLY && is_fixed_in_a_tile(ir, attention, args[0]) ? 0 : 1;
    if (!is_fixed_in_a_tile(ir, attention, args[side])) break;
    const Expr *factor = args[side];
    if ((*score)->op == OP_DIVIDE) factor = simple(ir, OP_DIVIDE, ir_real(ir, TYPE_F32, 1), factor);
    scale = product_of(ir, scale, factor);
    *score = args[1 - side];
  }
  // A positive factor leaves -inf as it is.
  const Expr *const *choice = (*score)->args, *rest = NULL;
  if ((*score)->op == OP_SELECT && is_real(choice[2], -INFINITY) && is_scaling(choice[1])) {
    double factor = positive_factor(choice[1], &rest);
    if (factor) {
      scale = product_of(ir, scale, ir_real(ir, TYPE_F32, factor));
      *score = simple(ir, OP_SELECT, choice[0], rest, choice[2]);
    }
  }
  return scale ? scale : ir_real(ir, TYPE_F32, 1);
}

static bool may_use_fast_tanh(const Compilation *c, const Attention *attention, const Expr *scale) {
  if (c->facts->fast_math) return true;
  double gain = is_constant(scale) ? fabs(scale->as.value.real) * attention->rate : INFINITY;
  FOR_EACH (result, attention->results)
    if (result->target->type != TYPE_BF16) return false;
  return target_has(&c->facts->target, HAS_CLOSE_TANH) && attention->rate &&
         gain <= STEEPEST_FAST_TANH;
}

static const Expr *softmax_hook(HookWriter *writer) {
  Ir *ir = writer->c->ir;
  const Attention *attention = writer->attention;
  if (!attention->score) return no_hook(ir);
  const Expr *score = attention->score, *scale = peel_scale(ir, attention, &score);
  if (score->op == OP_TANH && !score->as.decisive && may_use_fast_tanh(writer->c, attention, scale))
    score = approximately(ir, OP_TANH, score->args);
  const Expr *lambda = element_hook(writer, "score", score, HELD_DOT);
  Hook outside = hook_start(writer, false);
  const Expr *rate = ir_real(ir, TYPE_F32, attention->rate ? attention->rate * M_LOG2E : 1);
  return call(ir, TYPE_BOOL, "tk::softmax", lambda, hook_value(&outside, scale), rate, NULL);
}

typedef struct {
  const Expr *keys, *q, *k, *v, *softmax, *weight;
} Hooks;

static void add_matrix_hooks(HookWriter *writer, Hooks *hooks, bool in_boxes) {
  hooks->q = matrix_hook(writer, writer->attention->queries, false, in_boxes);
  hooks->k = matrix_hook(writer, writer->attention->keys, true, in_boxes);
  hooks->v = matrix_hook(writer, writer->attention->values, true, in_boxes);
}

static Held given_to_weights(const Attention *attention) {
  return attention->score ? HELD_EXPONENTIAL : HELD_DOT;
}

static Hooks accumulate(HookWriter *writer, const Expr *tile) {
  const Attention *attention = writer->attention;
  IndexBounds taken = {attention->taken.first, fetchable_end(writer->c->ir, attention)};
  ReadsAhead ahead = read_ahead(writer);
  Hooks hooks = {.keys = range_hook(writer, taken, attention->part)};
  const Expr *keys = ahead.tables ? call(writer->c->ir, TYPE_BOOL, "tk::keys_ahead", hooks.keys,
                                         ahead.tables, ahead.scales, NULL)
                                  : hooks.keys;
  add_matrix_hooks(writer, &hooks, attention->tiling.on_wgmma);
  hooks.softmax = softmax_hook(writer);
  const Expr *unrounded =
      attention->weight ? before_rounding(attention->weight, attention->type) : NULL;
  hooks.weight = element_hook(writer, "weight", unrounded, given_to_weights(attention));
  const Expr *term = element_hook(writer, "term", attention->term, given_to_weights(attention));
  evaluate(writer->e, call(writer->c->ir, TYPE_BOOL, ".accumulate", tile, keys, hooks.q, hooks.k,
                           hooks.v, hooks.softmax, hooks.weight, term, NULL));
  return hooks;
}

// A table of tiles, or of pages, needs tiles that start at multiples of this.
static int key_alignment(const Attention *attention) {
  if (attention->occupied) return attention->tiling.keys;
  return attention->tiling.page_rows ? attention->tiling.page_rows : 1;
}

// Values past the keys of all a tile's rows are cleared. The rest meet every row, wanted or not.
static bool multiplies_unwanted_values(Ir *ir, const Attention *attention) {
  bool starts_early = !is_integer(modulo(ir, attention->taken.first, key_alignment(attention)), 0);
  return attention->weight &&
         (attention->guard || starts_early || varies_in_a_tile(attention, attention->taken.first) ||
          varies_in_a_tile(attention, attention->taken.end));
}

static void redo_if_spoilt(HookWriter *writer, const Expr *rows, Hooks hooks) {
  const Attention *attention = writer->attention;
  if (attention->tiling.on_wgmma) add_matrix_hooks(writer, &hooks, false);
  const Expr *guard = element_hook(writer, "guard", attention->guard, given_to_weights(attention));
  const Expr *store = element_store_hook(writer);
  evaluate(writer->e,
           call(writer->c->ir, TYPE_BOOL, "tk::redo_if_spoilt", rows, hooks.keys, hooks.q, hooks.k,
                hooks.v, hooks.softmax, hooks.weight, guard, store, NULL));
}

static void write_epilogue(HookWriter *writer, const Expr *tile, Hooks hooks) {
  Ir *ir = writer->c->ir;
  Scope *around = writer->e->scope;
  const Expr *rows = object_parameter(ir, "rows");
  const Expr *write = open_lambda(writer->e, "write", rows, NULL);
  write_results(writer, rows);
  if (multiplies_unwanted_values(ir, writer->attention)) redo_if_spoilt(writer, rows, hooks);
  leave_to(writer->e, around);
  evaluate(writer->e, call(ir, TYPE_BOOL, ".write", tile, write, NULL));
}

static ExprList batch_axes(Arena *arena, const Attention *attention) {
  ExprList axes = {0};
  for (int i = 0; i < attention->rows.count - attention->tiling.joined; i++)
    PUSH(arena, axes, attention->rows.items[i]);
  if (attention->part) PUSH(arena, axes, attention->part);
  return axes;
}

const Expr *open_work(HookWriter *writer, ExprList axes, const Expr **tile) {
  Ir *ir = writer->c->ir;
  *tile = object_parameter(ir, "tile");
  const Expr *batches = point_count(ir, axes.items, axes.count);
  const Expr *batch = int_parameter(ir, "batch", ir_integer(ir, 0), batches);
  const Expr *work = open_lambda(writer->e, "work", *tile, batch, NULL);
  Rewrite *digits = rewrite_create(ir);
  unflatten(digits, batch, axes.items, axes.count);
  FOR_EACH (axis, axes) {
    const Expr *digit =
        ir_op(ir, OP_POSITION, digits->images[(*axis)->as.number], index_end(*axis));
    writer->batch[(*axis)->as.number] = emit(writer->e, ir_name(digit, (*axis)->name));
  }
  return work;
}

static const Expr *write_work(HookWriter *writer, ExprList axes) {
  Scope *around = writer->e->scope;
  const Expr *tile, *work = open_work(writer, axes, &tile);
  write_epilogue(writer, tile, accumulate(writer, tile));
  leave_to(writer->e, around);
  return work;
}

// Whether a block takes tiles of queries in pairs. That evens out rows whose keys differ in number,
// if they leave work for every multiprocessor.
static bool pairs_tiles(const Compilation *c, const Attention *attention, const Expr *tiles) {
  const Expr *count = minus(c->ir, attention->taken.end, attention->taken.first);
  return varies_in_a_tile(attention, count) &&
         tiles->range.high >= 2 * (int64_t)c->facts->target.multiprocessors;
}

// Whether the values' tensor may go on past the last row's keys. Past its end, boxes hold zeros.
static bool has_spare_values(Ir *ir, const Attention *attention) {
  if (!attention->weight) return false;
  if (attention->tiling.page_rows) return true;
  const Expr *end = attention->taken.end;
  ExprList rows = list_tail(attention->rows, attention->tiling.joined);
  FOR_EACH (row, rows) end = substitute(ir, end, *row, shifted(ir, index_end(*row), -1));
  const Expr *next = substitute(ir, attention->values.read, attention->key, end);
  return next->op != OP_READ || !is_integer(tensor_holds(ir, next->as.tensor, next->args), 0);
}

static SkeletonShape common_fields(Arena *arena, const Attention *attention) {
  SkeletonShape shape = {.arena = arena};
  shape_type(&shape, "Element", attention->type);
  shape_type(&shape, "Key", element_type(attention->keys, attention->type));
  shape_type(&shape, "Value", element_type(attention->values, attention->type));
  shape_int(&shape, "features", attention->features);
  shape_int(&shape, "query_pieces", matrix_width(attention->queries) / attention->features);
  shape_int(&shape, "key_pieces", matrix_width(attention->keys) / attention->features);
  shape_int(&shape, "columns", matrix_width(attention->values));
  shape_int(&shape, "rows", attention->tiling.rows);
  shape_int(&shape, "keys", attention->tiling.keys);
  shape_int(&shape, "slots", attention->tiling.slots);
  shape_int(&shape, "pieces", attention->tiling.pieces);
  shape_bool(&shape, "is_sparse", attention->occupied != NULL);
  return shape;
}

Function lower_attention(Compilation *c, const Stage *stage) {
  Ir *ir = c->ir;
  const Attention *attention = stage->form;
  AttentionTiling tiling = attention->tiling;
  Function function = {.threads = 32 * tiling.warps * tiling.teams,
                       .resident_blocks = blocks_to_make_room_for(ir, attention),
                       .shared_bytes = tiling_shared_bytes(attention, tiling) * tiling.teams,
                       .arch_specific = tiling.on_wgmma};
  Emitter e = emitter_start(ir, &function.body, key_level(attention) + 2);
  HookWriter writer = {c, attention, &e, .function = &function};
  ExprList axes = batch_axes(c->arena, attention);
  const Expr *batches = point_count(ir, axes.items, axes.count),
             *rows = attention_row_count(ir, attention);
  const Expr *work = write_work(&writer, axes);
  function.blocks = times(ir, batches, divided_up(ir, rows, tiling.rows));

  SkeletonShape shape = common_fields(c->arena, attention);
  if (!tiling.on_wgmma) {
    shape_int(&shape, "warps", tiling.warps);
    shape_bool(&shape, "spaces_evenly", spaces_evenly(ir, attention));
    shape_bool(&shape, "prefetches", prefetches(ir, attention));
    shape_int(&shape, "teams", tiling.teams);
    shape_int(&shape, "blocks", tiling.blocks);
    function.blocks = scaled(ir, function.blocks, tiling.blocks);
    function.cluster = tiling.blocks > 1 ? tiling.blocks : 0;
    evaluate(&e,
             call(ir, TYPE_BOOL, instantiate(&e, "tk::mma_attention", shape), rows, work, NULL));
    return function;
  }
  shape_int(&shape, "page_rows", tiling.page_rows);
  shape_bool(&shape, "pairs_tiles", pairs_tiles(c, attention, function.blocks));
  shape_bool(&shape, "holds_queries", tiling.holds_queries);
  shape_bool(&shape, "clears_values", has_spare_values(ir, attention));
  const char *skeleton = instantiate(&e, "tk::wgmma_attention", shape);
  if (matrix_width(attention->values) > WIDEST_NARROW_WGMMA)
    evaluate(&e, call(ir, TYPE_BOOL, "tk::allow_wide_wgmma", NULL));
  evaluate(&e, call(ir, TYPE_BOOL, skeleton, batches, rows, work, NULL));
  function.most_blocks = function.blocks;
  function.blocks =
      simple(ir, OP_MIN, function.blocks, ir_integer(ir, c->facts->target.multiprocessors));
  return function;
}
