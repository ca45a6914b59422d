#include "compiler/schedule/layout/absorbing.h"

#include "compiler/codegen/function.h"
#include "compiler/ir/range.h"
#include "compiler/schedule/layout/layouts.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>

enum {
  MOST_SHARED_BYTES = 40 << 10,
  MOST_POINT_BYTES = 32,
  INSTRUCTIONS_FOR_AN_UPDATE = 12, // to find its cell, and whether that is in the tile
  INSTRUCTIONS_FOR_A_CELL = 2,
};

static const struct { int slots, threads; } variants[] = {{4, 512}, {2, 512}, {4, 256}, {2, 256}};

static StageList steps_of(const Stage *stage) {
  return (StageList){(Stage *)stage->steps, stage->step_count, stage->step_count};
}

static bool is_a_start(const Store *store) {
  return store->target && store->target->kind != TENSOR_UPDATED;
}

static int bytes_of_a_point(const Stage *stage) {
  StageList steps = steps_of(stage);
  int bytes = 0;
  FOR_EACH (step, steps)
    FOR_EACH (store, step->stores)
      if (is_a_start(store)) bytes += type_info[store->target->type].bytes;
  return bytes;
}

bool absorbed_lets_fit(const Stage *stage) { return bytes_of_a_point(stage) <= MOST_POINT_BYTES; }

// How many of the scatter's first rows are the map's too, and subscript all that it updates.
static int batch_rows(const Stage *map, const Stage *scatter) {
  int most = (int)smaller(map->rows.count - 1, scatter->rows.count);
  FOR_EACH (store, scatter->stores) {
    if (!store->target) continue;
    int row = 0;
    for (int d = 0; d < store->target->rank && row < most; d++) {
      if (is_integer(store->target->shape[d], 1)) continue;
      if (store->subscripts[d] != scatter->rows.items[row] ||
          index_end(store->subscripts[d]) != index_end(map->rows.items[row]))
        break;
      row++;
    }
    most = row;
  }
  return most;
}

static Stage in_two_rows(Ir *ir, const Stage *stage, int batch) {
  Reindexing to = reindexing_start(ir);
  reindexing_join(&to, stage->rows.items, batch);
  reindexing_join(&to, stage->rows.items + batch, stage->rows.count - batch);
  return reindexing_apply(&to, stage, 2);
}

// The map alone, and its layout.
typedef struct {
  Stage map;
  AccessList accesses; // to memory
  Layout layout;
  Absorbed absorbed;
} Absorbing;

static int find_steps(Ir *ir, const Stage *stage, Absorbed *absorbed) {
  StageList steps = steps_of(stage);
  int batch = stage->rows.count - 1;
  FOR_EACH (step, steps)
    if (!is_a_start(step->stores.items)) batch = (int)smaller(batch, batch_rows(stage, step));
  FOR_EACH (step, steps) {
    if (!is_a_start(step->stores.items))
      PUSH(ir->arena, absorbed->scatters, in_two_rows(ir, step, batch));
    FOR_EACH (store, step->stores)
      if (is_a_start(store)) PUSH(ir->arena, absorbed->starts, *store);
  }
  return batch;
}

static AccessList accesses_to_memory(Ir *ir, const Stage *stage, const Absorbed *absorbed) {
  AccessList all = find_accesses(ir, stage), kept = {0};
  FOR_EACH (access, all) {
    bool is_absorbed = false;
    FOR_EACH (start, absorbed->starts)
      is_absorbed |= start->target->buffer == access->tensor->buffer;
    if (!is_absorbed) PUSH(ir->arena, kept, *access);
  }
  return kept;
}

static Axis inner_axis(Ir *ir, const Stage *stage, const Absorbing *made, int batch, int variant) {
  Axis axis = plain_axis(list_slice(stage->rows, batch, stage->rows.count));
  double points = typical_points(ir, axis.indices);
  int cells = MOST_SHARED_BYTES / (int)larger(bytes_of_a_point(stage), 1);
  axis.vector =
      affordable_points(ir->arena, &made->map, aligned_vector(ir, made->accesses, axis.indices));
  axis.vector = power_of_two_for(points, axis.vector);
  axis.threads =
      (int)larger(power_of_two_for(points / axis.vector,
                                   (int)smaller(variants[variant].threads, cells / axis.vector)),
                  WARP);
  int most = affordable_points(ir->arena, &made->map, variants[variant].slots * axis.vector);
  most = points_in_registers(ir, made->accesses, stage->rows.items[stage->rows.count - 1], most);
  axis.serial = power_of_two_for(points / axis_tile(axis),
                                 (int)smaller(most, cells / axis.threads) / axis.vector);
  return axis;
}

// Every block of a batch goes through all of that batch's updates. Too many would cost dearly,
// so their count is taken at its bound and is never guessed.
static Cost cost_of_absorbing(Compilation *c, const Absorbing *made) {
  Ir *ir = c->ir;
  Axis inner = made->layout.rows[1];
  double batches = typical_points(ir, made->layout.rows[0].indices);
  double tiles = ceil(typical_points(ir, inner.indices) / axis_tile(inner));
  double points = batches * tiles * axis_tile(inner);
  Work work = {batches * tiles, inner.threads, 1024 / inner.threads, .round_trips = 1};
  count_footprints(c, &work, made->accesses);
  count_expressions(c->arena, &work, stage_roots(c->arena, &made->map), points);
  work.l2_bytes = work.memory_bytes;
  work.instructions += points * made->absorbed.starts.count * INSTRUCTIONS_FOR_A_CELL;
  FOR_EACH (scatter, made->absorbed.scatters) {
    double updates = batches * (double)index_end(scatter->rows.items[1])->range.high;
    double before = work.memory_bytes;
    count_footprints(c, &work, accesses_to_memory(ir, scatter, &made->absorbed));
    count_expressions(c->arena, &work, stage_roots(c->arena, scatter), updates * tiles);
    work.l2_bytes += (work.memory_bytes - before) * tiles;
    work.instructions += updates * tiles * INSTRUCTIONS_FOR_AN_UPDATE;
    work.wavefronts += updates;
    work.round_trips += floor(updates / batches / inner.threads / MOST_UPDATES_AT_ONCE);
  }
  return cost_of(&c->facts->target, &work);
}

static const char *describe(Arena *arena, const Absorbing *made) {
  Text text = {.arena = arena};
  text_printf(&text, "map, tiles of %d points", axis_tile(made->layout.rows[1]));
  FOR_EACH (start, made->absorbed.starts)
    text_printf(&text, "%s'%s'", start == made->absorbed.starts.items ? ", " : " and ",
                start->target->name);
  text_add(&text, " scattered in shared memory");
  return text_string(&text);
}

static Proposal propose_absorbing(Compilation *c, const Stage *stage, int variant) {
  Absorbing *made = NEW(c->arena, Absorbing);
  made->map = (Stage){.rows = stage->rows, .stores = stage->stores};
  int batch = find_steps(c->ir, stage, &made->absorbed);
  made->accesses = accesses_to_memory(c->ir, &made->map, &made->absorbed);
  Layout *layout = &made->layout;
  *layout = layout_start("map");
  layout->rows[0] = plain_axis(list_slice(stage->rows, 0, batch));
  layout->rows[1] = inner_axis(c->ir, stage, made, batch, variant % COUNT_OF(variants));
  layout->axis_count = 2;
  layout->absorbed = &made->absorbed;
  return (Proposal){made, describe(c->arena, made), COUNT_OF(variants), cost_of_absorbing(c, made),
                    .details = arena_printf(c->arena, "; %d threads", layout->rows[1].threads)};
}

static Function lower_absorbing(Compilation *c, const Stage *stage, const Proposal *proposal) {
  (void)stage;
  const Absorbing *made = proposal->parameters;
  return lower_stage(c, &made->map, &made->layout);
}

const Schedule absorbing_schedule = {"layout", NULL, propose_absorbing, lower_absorbing};
