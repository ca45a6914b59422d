#include "compiler/schedule/window/tiling.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/access.h"

enum { USUAL_THREADS = 128, MOST_THREADS = 512, LARGEST_BOX = 1 << 20 };

static int rounded_up(int64_t value, int multiple) {
  return (int)(divide_up(value, multiple) * multiple);
}

static BoxRow computed_row(const PipelineStep *step, const WindowTiling *tiling, PatchAxis axis,
                           int row) {
  Halo halo = step->halos[row];
  int64_t first = 0, end = index_end(step->stage.rows.items[row])->range.high;
  if (halo.follows != NO_AXIS) {
    int64_t tile = (int64_t)tiling->points[halo.follows] * tiling->patches[halo.follows];
    first = divide_down(halo.low - axis.phase, axis.points) * axis.points + axis.phase;
    end = halo.scale * (tile - 1) + halo.high + 1;
  }
  int length = rounded_up(end - first, axis.points);
  return (BoxRow){(int)first, length / axis.points, (int)first, length};
}

static void allot_for(BoxRow *row, int points, int64_t first, int64_t last) {
  int before = rounded_up(larger(row->start - first, 0), points);
  row->start -= before;
  row->length = (int)larger(row->length + before, rounded_up(last + 1 - row->start, points));
}

static int box_bytes(const StepBox *box, const Tensor *tensor) {
  return rounded_up((int64_t)box->elements * type_info[tensor->type].bytes, VECTOR_BYTES);
}

int box_offset(const PipelineStep *step, const StepBox *box, const Tensor *tensor) {
  int offset = box->offset;
  FOR_EACH (store, step->stage.stores) {
    if (store->target == tensor) break;
    offset += box_bytes(box, store->target);
  }
  return offset;
}

static bool is_read_from(const Pipeline *pipeline, int writer, int first_reader) {
  for (int reader = first_reader; reader < pipeline->steps.count; reader++)
    FOR_EACH (read, pipeline->steps.items[reader].reads)
      if (stage_writes(&pipeline->steps.items[writer].stage, (*read)->as.tensor)) return true;
  return false;
}

// Each box takes the first place that no box still to be read has. Gives where the last one ends.
static int place_boxes(const Pipeline *pipeline, StepBox *boxes) {
  const PipelineStep *steps = pipeline->steps.items;
  int end = 0;
  for (int i = 0; i + 1 < pipeline->steps.count; i++) {
    for (int other = 0; other < i; other++) {
      int other_end = box_offset(&steps[other], &boxes[other], NULL);
      if (boxes[i].offset < other_end &&
          boxes[other].offset < box_offset(&steps[i], &boxes[i], NULL) &&
          is_read_from(pipeline, other, i))
        boxes[i].offset = other_end, other = -1;
    }
    end = (int)larger(end, box_offset(&steps[i], &boxes[i], NULL));
  }
  return end;
}

// Each thread's totals pass through shared memory, with a word of padding against bank conflicts.
static int bytes_of_totals(const Pipeline *pipeline, const WindowTiling *tiling, int threads) {
  const Stage *stage = &last_step(pipeline)->stage;
  int bytes = 0;
  FOR_EACH (store, stage->stores)
    if (store->mode == STORE_TOTAL)
      bytes += type_info[store->value->type].bytes * (threads + 1) + 8;
  for (int row = 0; row < stage->rows.count; row++)
    if (pipeline->kept & level_bit(row)) bytes *= tiling->points[row];
  return bytes;
}

BlockPlan plan_block(const Pipeline *pipeline, const WindowTiling *tiling) {
  int count = pipeline->steps.count, most_patches = 0;
  BlockPlan plan = {.boxes = NEW_ARRAY(pipeline->c->arena, StepBox, count)};
  PatchShape *shapes = NEW_ARRAY(pipeline->c->arena, PatchShape, count);
  for (int i = 0; i < count; i++) {
    const PipelineStep *step = &pipeline->steps.items[i];
    shapes[i] = patch_shape(step, tiling->points);
    for (int row = 0; row < step->stage.rows.count; row++)
      plan.boxes[i].rows[row] = computed_row(step, tiling, shapes[i].axes[row], row);
  }
  FOR_EACH (link, pipeline->links) {
    BoxRow from = plan.boxes[link->reader].rows[link->slide.axis];
    int64_t scale = (int64_t)link->slide.scale;
    int last = from.first + from.patches * shapes[link->reader].axes[link->slide.axis].points - 1;
    allot_for(&plan.boxes[link->writer].rows[link->row],
              shapes[link->writer].axes[link->row].points, scale * from.first + link->slide.low,
              scale * last + link->slide.high);
  }
  for (int i = 0; i < count; i++) {
    StepBox *box = &plan.boxes[i];
    box->patches = box->elements = 1;
    for (int row = 0; row < pipeline->steps.items[i].stage.rows.count; row++) {
      box->patches = (int)smaller((int64_t)box->patches * box->rows[row].patches, LARGEST_BOX);
      box->elements = (int)smaller((int64_t)box->elements * box->rows[row].length, LARGEST_BOX);
    }
    most_patches = (int)larger(most_patches, box->patches);
  }
  // A few more threads than the tile has patches save the wider boxes a second round.
  int own = plan.boxes[count - 1].patches, usual = (int)larger(own, USUAL_THREADS);
  bool takes_one_round = most_patches <= smaller(larger(INT64_C(2) * own, usual), MOST_THREADS);
  plan.threads = rounded_up(takes_one_round ? most_patches : usual, WARP);
  plan.shared_bytes = (int)larger(place_boxes(pipeline, plan.boxes),
                                  bytes_of_totals(pipeline, tiling, plan.threads));
  return plan;
}

const Expr *tiles_along(const Pipeline *pipeline, const WindowTiling *tiling, int row) {
  Ir *ir = pipeline->c->ir;
  return divided_up(ir, index_extent(ir, last_step(pipeline)->stage.rows.items[row]),
                    (int64_t)tiling->points[row] * tiling->patches[row]);
}

const Expr *tiles_across(const Pipeline *pipeline, const WindowTiling *tiling, Levels levels) {
  Ir *ir = pipeline->c->ir;
  const Expr *tiles = ir_integer(ir, 1);
  for (int row = 0; row < last_step(pipeline)->stage.rows.count; row++)
    if (levels & level_bit(row)) tiles = times(ir, tiles, tiles_along(pipeline, tiling, row));
  return tiles;
}

const Expr *parts_of_totals(const Pipeline *pipeline, const WindowTiling *tiling) {
  return divided_up(pipeline->c->ir, tiles_across(pipeline, tiling, ~pipeline->kept),
                    tiling->turns);
}

const Expr *window_blocks(const Pipeline *pipeline, const WindowTiling *tiling) {
  return times(pipeline->c->ir, tiles_across(pipeline, tiling, pipeline->kept),
               parts_of_totals(pipeline, tiling));
}
