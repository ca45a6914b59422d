#include "compiler/codegen/staging.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

enum { STAGING_BYTES = 24 * 1024, MOST_ELEMENTS_OF_A_POINT = 1024 };

typedef struct {
  const Expr *read;
  ExprList inner; // the indices of its elements at one point of the column
  int elements;
  Local *shared;
} Staged;

typedef struct Staging {
  const Expr *column;
  int length; // of a stretch
  LIST(Staged) reads;
} Staging;

// False unless the read moves along the column, and otherwise only within a few elements.
static bool describe_read(const Tile *tile, const Expr *column, Staged *staged) {
  ExprList nodes = walk(tile->ir->arena, staged->read);
  if (staged->read->nesting || !list_holds(&nodes, column)) return false;
  FOR_EACH (node, nodes) {
    const Expr *index = *node;
    if (index->op != OP_INDEX || index == column) continue;
    int level = index->as.number;
    if (level < tile->layout->axis_count && axis_tile(tile->layout->rows[level]) == 1) continue;
    if (!is_constant(index_low(index)) || !is_constant(index_end(index))) return false;
    double elements = staged->elements * typical_extent(tile->ir, index);
    if (elements < 1 || elements > MOST_ELEMENTS_OF_A_POINT) return false;
    staged->elements = (int)elements;
    PUSH(tile->ir->arena, staged->inner, index);
  }
  return true;
}

static const Expr *shared_element(Ir *ir, const Staged *staged, const Expr *at) {
  return local_element(ir, staged->shared, staged->read->type, (ExprList){&at, 1, 1});
}

const Expr *staged_element(Rewrite *self, const Expr *read) {
  const Staging *staging = self->context;
  Ir *ir = self->ir;
  if (!staging) return NULL;
  // A loop of one thread may bind the same index as the column.
  for (const Rewrite *scope = self; scope->outer; scope = scope->outer)
    if (scope->bound <= staging->column->uses) return NULL;
  FOR_EACH (staged, staging->reads) {
    if (staged->read != read) continue;
    const Expr *at =
        modulo(ir, minus(ir, staging->column, index_low(staging->column)), staging->length);
    FOR_EACH (index, staged->inner)
      at = plus(ir, times(ir, at, index_extent(ir, *index)), minus(ir, *index, index_low(*index)));
    return shared_element(ir, staged, rewrite(self, at));
  }
  return NULL;
}

void stage_shared_reads(Tile *tile) {
  Ir *ir = tile->ir;
  Staging *staging = NEW(ir->arena, Staging);
  staging->column = longest_column(ir, &tile->stage);
  ExprList reads = stage_reads(ir->arena, &tile->stage);
  FOR_EACH (read, reads) {
    Staged staged = {*read, .elements = 1};
    if (describe_read(tile, staging->column, &staged)) PUSH(ir->arena, staging->reads, staged);
  }
  int64_t bytes = 0;
  FOR_EACH (staged, staging->reads)
    bytes += (int64_t)staged->elements * type_info[staged->read->type].bytes;
  int length = axis_tile(tile->layout->column);
  if (!bytes || length * bytes > STAGING_BYTES) return;
  while (2 * bytes * length <= STAGING_BYTES && length < typical_extent(ir, staging->column))
    length *= 2;
  staging->length = length;
  FOR_EACH (staged, staging->reads) {
    staged->shared = local_like(
        ir, arena_printf(ir->arena, "%s_tile", staged->read->as.tensor->name), staged->read);
    Statement *declaration =
        add_statement(tile->e, (Statement){STATEMENT_DECLARE, staged->shared, .shared = true});
    PUSH(ir->arena, declaration->extents, length * staged->elements);
  }
  tile->staging = staging;
}

// `first` counts from the column's start.
static void fill(Tile *tile, const Staged *staged, const Expr *first) {
  Ir *ir = tile->ir;
  const Expr *column = tile->staging->column, *zero = ir_integer(ir, 0);
  int threads = block_threads(tile->layout), count = tile->staging->length * staged->elements;
  const Expr *turn =
      ir_index(ir, SLOT_LEVELS, zero, divided_up(ir, ir_integer(ir, count), threads), "turn");
  const Expr *at = ir_name(plus(ir, scaled(ir, turn, threads), tile->thread), "at");
  const Expr *point = plus(ir, first, divided(ir, at, staged->elements));
  Place place = place_copy(tile);
  const Expr *inside = below(ir, point, placed(&place, index_extent(ir, column)));
  place.clamped->images[column->as.number] = plus(ir, placed(&place, index_low(column)), point);
  unflatten(place.clamped, modulo(ir, at, staged->elements), staged->inner.items,
            staged->inner.count);
  Scope *around = tile->e->scope;
  open_loop(tile->e, turn, true);
  open_if(tile->e, below(ir, at, ir_integer(ir, count)));
  // Lanes that overhang are masked, but their values may first serve as subscripts.
  const Expr *element = shared_element(ir, staged, at);
  if (!type_is_float(element->type))
    assign(tile->e, element, ir_constant(ir, element->type, (Value){0}));
  open_if(tile->e, inside);
  assign(tile->e, element, placed(&place, staged->read));
  leave_to(tile->e, around);
}

void use_staging(const Tile *tile, const Expr *column, Place *place) {
  if (tile->staging && column == tile->staging->column)
    place->raw->context = place->clamped->context = (void *)tile->staging;
}

void refill_staging(Tile *tile, const Expr *column, const Expr *step) {
  Ir *ir = tile->ir;
  if (!tile->staging || column != tile->staging->column) return;
  int points = axis_tile(tile->layout->column);
  Scope *around = tile->e->scope;
  open_if(tile->e, simple(ir, OP_EQUAL, modulo(ir, step, tile->staging->length / points),
                          ir_integer(ir, 0)));
  evaluate(tile->e, call(ir, TYPE_BOOL, "__syncthreads", NULL));
  FOR_EACH (staged, tile->staging->reads) fill(tile, staged, scaled(ir, step, points));
  evaluate(tile->e, call(ir, TYPE_BOOL, "__syncthreads", NULL));
  leave_to(tile->e, around);
}
