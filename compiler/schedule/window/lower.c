#include "compiler/schedule/window/lower.h"

#include "compiler/codegen/function.h"
#include "compiler/codegen/run.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/window/interior.h"
#include "compiler/schedule/window/runs.h"
#include "compiler/schedule/window/totals.h"
#include "compiler/stage/access.h"
#include "runtime/base/text.h"

// Above the levels of any step's rows and loops.
enum { TURN_LEVEL = MAX_LEVELS - 2, PATCH_ROUND_LEVEL };

// A thread at one patch of a step.
typedef struct {
  const WindowBlock *block;
  const PipelineStep *step;
  const StepBox *box;
  PatchShape shape;
  const Expr *places[MOST_AXES];  // in the box, in patches
  const Expr *numbers[MOST_AXES]; // which may lie outside the step's rows
  const Expr *mask;               // of the lanes whose patch is inside them
} AtPatch;

static const char *name_after(Ir *ir, const Expr *row, const char *suffix) {
  return JOIN(ir->arena, row->name ? row->name : "i", suffix);
}

static const Expr *declare_unless_fixed(Emitter *e, const char *name, const Expr *value) {
  return is_constant(value) ? value : declare_constant(e, name, value);
}

// Takes the numbers of the tile along the rows at `levels` from `flat`. Gives what is left of that.
static const Expr *find_tile(WindowBlock *block, const Expr *flat, Levels levels) {
  Ir *ir = block->e->ir;
  const PipelineStep *last = last_step(block->pipeline);
  for (int i = last->stage.rows.count - 1; i >= 0; i--) {
    int row = last->order[i];
    if (!(levels & level_bit(row))) continue;
    const Expr *count =
        simple(ir, OP_MAX, tiles_along(block->pipeline, block->tiling, row), ir_integer(ir, 1));
    block->tiles[row] =
        declare_unless_fixed(block->e, name_after(ir, last->stage.rows.items[row], "_tile"),
                             simple(ir, OP_MODULO, flat, count));
    flat = simple(ir, OP_FLOOR_DIVIDE, flat, count);
  }
  return flat;
}

static void find_patch(AtPatch *at, const Expr *flat) {
  const WindowBlock *block = at->block;
  Ir *ir = block->e->ir;
  for (int i = at->step->stage.rows.count - 1; i >= 0; i--) {
    int row = at->step->order[i];
    const Expr *index = at->step->stage.rows.items[row];
    BoxRow along = at->box->rows[row];
    Halo halo = at->step->halos[row];
    PatchAxis axis = at->shape.axes[row];
    at->places[row] = declare_unless_fixed(block->e, name_after(ir, index, "_place"),
                                           modulo(ir, flat, along.patches));
    flat = divided(ir, flat, along.patches);
    const Expr *number = shifted(ir, at->places[row], (along.first - axis.phase) / axis.points);
    if (halo.follows != NO_AXIS)
      number = plus(ir, number,
                    scaled(ir, block->tiles[halo.follows],
                           (int64_t)halo.scale * block->tiling->patches[halo.follows]));
    at->numbers[row] = number;
  }
}

static const Expr *is_among(const AtPatch *at, const Expr *const *indices) {
  Ir *ir = at->block->e->ir;
  const Expr *inside = ir_bool(ir, true);
  for (int row = 0; row < at->step->stage.rows.count; row++) {
    inside = both(ir, inside, simple(ir, OP_LESS_EQUAL, index_low(indices[row]), at->numbers[row]));
    inside = both(ir, inside, below(ir, at->numbers[row], index_end(indices[row])));
  }
  return inside;
}

// `values` has one for each of the patch's points, or is null for zeros.
static void fill_box(const AtPatch *at, const Tensor *tensor, const Expr *const *values) {
  Emitter *e = at->block->e;
  Ir *ir = e->ir;
  const BoxRow *rows = at->box->rows;
  const PatchAxis *axes = at->shape.axes;
  int run = 1, row = tensor->rank - 1, points = 1;
  for (; row >= 0 && (row == tensor->rank - 1 || rows[row + 1].length == axes[row + 1].points);
       row--)
    run *= axes[row].points;
  for (int d = 0; d < tensor->rank; d++) points *= axes[d].points;
  const Expr **zeros = NEW_ARRAY(ir->arena, const Expr *, run);
  for (int i = 0; i < run; i++)
    zeros[i] = ir_constant(ir, type_info[tensor->type].computed, (Value){0});
  const Expr *zeroed = values ? NULL : declare_values(e, tensor, zeros, run);
  for (int first = 0; first < points; first += run) {
    const Expr *offset = ir_integer(ir, 0);
    for (int d = 0, unit = points; d < tensor->rank; d++) {
      unit /= axes[d].points;
      const Expr *place = scaled(ir, at->places[d], axes[d].points);
      offset =
          plus(ir, scaled(ir, offset, rows[d].length),
               shifted(ir, place, rows[d].first - rows[d].start + first / unit % axes[d].points));
    }
    evaluate(e, call(ir, TYPE_BOOL, arena_printf(ir->arena, "tk::store<%d>", run),
                     call(ir, TYPE_BOOL, ".at", box_of(at->block, tensor), offset, NULL),
                     values ? declare_values(e, tensor, values + first, run) : zeroed, NULL));
  }
}

static void emit_version(const AtPatch *at, const Expr *condition, const Expr *const *indices) {
  const WindowBlock *block = at->block;
  Emitter *e = block->e;
  const Stage *stage = &at->step->stage;
  Scope *around = e->scope;
  open_if(e, condition);
  int patches[MOST_AXES];
  for (int row = 0; row < stage->rows.count; row++) {
    Local *local = local_like(e->ir, indices[row]->name, indices[row]);
    add_statement(e, (Statement){STATEMENT_DECLARE, local, .constant = true,
                                 .value = emit(e, at->numbers[row])});
    map_put(&e->scope->values, indices[row], local_element(e->ir, local, TYPE_I64, (ExprList){0}));
    patches[row] = at->box->rows[row].patches;
  }
  Patch patch = make_patch(block->pipeline, at->step, block->tiling->points, indices);
  emit_patch(block, &patch);
  for (int i = 0; i < stage->stores.count; i++) {
    const Store *store = &stage->stores.items[i];
    if (at->step != last_step(block->pipeline))
      fill_box(at, store->target, patch.results[i].values);
    else if (store->mode == STORE_TOTAL)
      update_totals(e, &patch.results[i]);
    else
      store_results(e, &patch, store, &patch.results[i], &(Lanes){at->mask, at->places, patches});
  }
  if (!is_integer(patch.fault, 0)) {
    open_if(e, simple_cast(e->ir, TYPE_BOOL, patch.fault));
    add_statement(e, (Statement){STATEMENT_REPORT, .value = emit(e, patch.fault)});
  }
  leave_to(e, around);
}

static const Expr *vote(Emitter *e, const char *name, Type type, const char *function,
                        const Expr *holds) {
  return declare_constant(
      e, name, call(e->ir, type, function, spelled(e->ir, TYPE_U32, "~0u"), holds, NULL));
}

static bool skews_a_store(const AtPatch *at, const Expr *const *indices) {
  const PipelineStep *step = at->step;
  Patch outline = {step, at->shape, .points = 1};
  for (int row = 0; row < step->stage.rows.count; row++) {
    outline.numbers[row] = indices[row];
    outline.points *= at->shape.axes[row].points;
  }
  FOR_EACH (store, step->stage.stores)
    if (step == last_step(at->block->pipeline) && store->mode == STORE_SET &&
        find_runs(at->block->e->ir, &outline, store).is_skewed)
      return true;
  return false;
}

// A whole warp takes one version, so that it never runs both.
static void emit_round(AtPatch *at, const Expr *flat, bool is_versioned) {
  Emitter *e = at->block->e;
  Ir *ir = e->ir;
  find_patch(at, flat);
  PatchNumbers numbers = number_patches(ir, at->step, at->shape);
  const Expr *has_patch = below(ir, flat, ir_integer(ir, at->box->patches));
  const Expr *live =
      declare_unless_fixed(e, "has_patch", both(ir, has_patch, is_among(at, numbers.all)));
  if (skews_a_store(at, numbers.all)) at->mask = vote(e, "lanes", TYPE_U32, "__ballot_sync", live);
  const Expr *at_border = live;
  if (is_versioned) {
    const Expr *inside =
        vote(e, "is_interior", TYPE_BOOL, "__all_sync",
             simple(ir, OP_OR, simple(ir, OP_NOT, live), is_among(at, numbers.interior)));
    emit_version(at, both(ir, live, inside), numbers.interior);
    at_border = both(ir, live, simple(ir, OP_NOT, inside));
  }
  emit_version(at, at_border, numbers.all);
  if (!at->step->is_read_outside) return;
  open_if(e, both(ir, has_patch, simple(ir, OP_NOT, live)));
  FOR_EACH (store, at->step->stage.stores) fill_box(at, store->target, NULL);
}

static void emit_step(const WindowBlock *block, int number) {
  Emitter *e = block->e;
  Ir *ir = e->ir;
  const PipelineStep *step = &block->pipeline->steps.items[number];
  AtPatch at = {block, step, &block->plan.boxes[number],
                .shape = patch_shape(step, block->tiling->points)};
  bool is_last = step == last_step(block->pipeline);
  add_comment(e, arena_printf(ir->arena,
                              is_last ? "Each thread works out a patch of '%s'"
                                      : "'%s' for the tile and its halo",
                              stage_name(&step->stage)));
  Scope *around = e->scope;
  int64_t rounds = divide_up(at.box->patches, block->plan.threads);
  const Expr *round =
      ir_index(ir, PATCH_ROUND_LEVEL, ir_integer(ir, 0), ir_integer(ir, rounds), "round");
  // Two steps may have the same node for different values, so neither may see the other's
  // variables.
  Scope own = {around, around->body, {.arena = ir->arena}};
  e->scope = &own;
  if (rounds > 1) open_loop(e, round, false)->most_copies = 1;
  const Expr *flat = plus(ir, scaled(ir, round, block->plan.threads), block->thread);
  emit_round(&at, declare_constant(e, "patch", flat), block->tiling->versioned >> number & 1);
  leave_to(e, around);
  if (!is_last || (number && block->tiling->turns > 1))
    evaluate(e, call(ir, TYPE_BOOL, "__syncthreads", NULL));
}

static void declare_boxes(WindowBlock *block) {
  Ir *ir = block->e->ir;
  for (int i = 0; i + 1 < block->pipeline->steps.count; i++) {
    const PipelineStep *step = &block->pipeline->steps.items[i];
    FOR_EACH (store, step->stage.stores) {
      const Tensor *tensor = store->target;
      map_put(&block->boxes, address_of(ir, tensor, ir_integer(ir, 0)),
              declare_shared_array(block->e, JOIN(ir->arena, tensor->name, "_box"), tensor->type,
                                   box_offset(step, &block->plan.boxes[i], tensor)));
    }
  }
}

Function lower_pipeline(const Pipeline *pipeline, const WindowTiling *tiling) {
  Ir *ir = pipeline->c->ir;
  BlockPlan plan = plan_block(pipeline, tiling);
  Function function = {.blocks = window_blocks(pipeline, tiling),
                       .threads = plan.threads,
                       .shared_bytes = plan.shared_bytes};
  // Left to itself, the assembler saves registers by keeping too few loads in flight.
  if (tiling->streams)
    function.resident_blocks = (int)larger(REGISTER_FILE / plan.threads / tiling->registers, 1);
  Emitter e = emitter_start(ir, &function.body, MOST_AXES);
  WindowBlock block = {&e, pipeline, tiling, plan, .boxes.arena = ir->arena};
  FOR_EACH (store, last_step(pipeline)->stage.stores)
    if (!holds_buffer(function.written, store->target->buffer))
      PUSH(ir->arena, function.written, store->target->buffer);
  int64_t most_blocks = smaller(larger(function.blocks->range.high, 1), INT32_MAX);
  const Expr *number = declare_built_in(&e, "block", "blockIdx.x", most_blocks, NULL);
  block.thread = declare_built_in(&e, "thread", "threadIdx.x", plan.threads, NULL);
  declare_boxes(&block);
  const Expr *part = find_tile(&block, number, pipeline->kept), *tile = part;
  Scope *around = e.scope;
  if (pipeline->has_totals) {
    start_totals(&block);
    const Expr *first = scaled(ir, part, tiling->turns);
    const Expr *end = simple(ir, OP_MIN, shifted(ir, first, tiling->turns),
                             tiles_across(pipeline, tiling, ~pipeline->kept));
    tile = ir_index(ir, TURN_LEVEL, first, end, "tile");
    open_loop(&e, tile, false)->most_copies = 1;
  }
  find_tile(&block, tile, ~pipeline->kept);
  for (int i = 0; i < pipeline->steps.count; i++) emit_step(&block, i);
  leave_to(&e, around);
  if (pipeline->has_totals) finish_totals(&block, part);
  return function;
}
