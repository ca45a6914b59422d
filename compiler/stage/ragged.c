#include "compiler/stage/ragged.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

#include <math.h>
#include <stdlib.h>

enum { USUAL_RAGGED_LENGTH = 64 }; // where nothing tells

static const double SELDOM_LENGTH = 1e-3;

// The read or scalar that a bound comes from, or null.
static const Expr *data_in(Arena *arena, const Expr *bound) {
  ExprList nodes = walk(arena, bound);
  for (int i = nodes.count - 1; i >= 0; i--)
    if (nodes.items[i]->op == OP_READ || nodes.items[i]->op == OP_SCALAR) return nodes.items[i];
  return NULL;
}

// Each candidate has tensors of its own, but their numbers agree.
static int source_of(const Expr *data) {
  return data->op == OP_READ ? data->as.tensor->number : -1 - data->as.number;
}

static const RaggedLength *find_guess(const Ir *ir, const Expr *data) {
  FOR_EACH (guess, ir->ragged)
    if (guess->source == source_of(data)) return guess;
  return NULL;
}

// How many steps of `index` move `subscript` by one, or 0 if that says nothing of its range.
static double steps_for_an_element(Arena *arena, const Expr *subscript, const Expr *index) {
  Linear sum = linear_of(subscript);
  double steps = 0;
  for (const Term *term = sum.terms; term < sum.terms + sum.count; term++) {
    const Expr *atom = term->atom;
    if (atom == index)
      steps = 1 / fabs((double)term->factor);
    else if (atom->op == OP_FLOOR_DIVIDE && atom->args[0] == index && is_constant(atom->args[1]))
      steps = (double)llabs(atom->args[1]->as.value.integer);
    else if (is_led_by_data(arena, &atom, 1))
      return 0;
  }
  return steps;
}

// The most steps that `index` can take within a dimension that `nodes` read.
static double room_for(Ir *ir, const Expr *index, ExprList nodes) {
  double room = 0;
  FOR_EACH (node, nodes) {
    const Expr *read = *node;
    for (int d = 0; read->op == OP_READ && d < read->count; d++)
      if (read->args[d]->uses & index->uses)
        room = fmax(room, steps_for_an_element(ir->arena, read->args[d], index) *
                              typical_value(ir, read->as.tensor->shape[d]));
  }
  return room;
}

// A range with one end from data fills half its room. Those with two share the room out, and
// exactly so if one table of offsets gives both.
static double likely_length(Ir *ir, const Expr *low, const Expr *end, double room) {
  if (!low || !end || low->op != OP_READ) return room / 2;
  double share = room / fmax(typical_value(ir, tensor_elements(ir, low->as.tensor)), 1);
  return source_of(low) == source_of(end) ? share
                                          : fmax(share, fmin(USUAL_RAGGED_LENGTH, room / 2));
}

// The ragged range that `index` runs through up to some place, as a scan does; else `index` itself.
static const Expr *row_it_ends_in(Arena *arena, const Expr *index) {
  ExprList nodes = walk(arena, index_end(index));
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_INDEX && index_low(*node) == index_low(index) &&
        !is_rectangular(arena, *node))
      return *node;
  return index;
}

static void guess_for(Ir *ir, const Expr *index, ExprList nodes) {
  const Expr *row = row_it_ends_in(ir->arena, index);
  const Expr *data = data_in(ir->arena, index_extent(ir, row));
  double room = data && !find_guess(ir, data) ? room_for(ir, index, nodes) : 0;
  if (!room) return;
  double length = likely_length(ir, data_in(ir->arena, index_low(index)),
                                data_in(ir->arena, index_end(row)), room);
  PUSH(ir->arena, ir->ragged, (RaggedLength){source_of(data), fmax(length, 1)});
}

void guess_ragged_lengths(Ir *ir, StageList statements) {
  FOR_EACH (stage, statements) {
    ExprList nodes = stage_nodes(ir->arena, stage);
    FOR_EACH (node, nodes)
      if ((*node)->op == OP_INDEX && !is_rectangular(ir->arena, *node)) guess_for(ir, *node, nodes);
  }
}

double mean_ragged_length(Ir *ir, const Expr *extent) {
  ExprList nodes = walk(ir->arena, extent);
  double length = 0;
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_READ && (*node)->op != OP_SCALAR) continue;
    const Buffer *buffer = (*node)->op == OP_READ ? (*node)->as.tensor->buffer : NULL;
    if (buffer && buffer->is_seldom_set) return SELDOM_LENGTH;
    const RaggedLength *guess = find_guess(ir, *node);
    if (guess) return guess->length;
    if (extent->range.high < INT32_MAX / 2)
      length = (double)extent->range.high / 2;
    else if ((*node)->op == OP_READ)
      length = USUAL_RAGGED_LENGTH;
  }
  return length;
}

double ample_ragged_length(Ir *ir, const Expr *extent) {
  double mean = mean_ragged_length(ir, extent);
  return mean ? fmax(mean, USUAL_RAGGED_LENGTH) : 0;
}

ExprList bounding_rows(Arena *arena, const Stage *stage) {
  ExprList columns = stage_columns(arena, stage), rows = {0};
  Levels bounding = 0;
  FOR_EACH (column, columns) bounding |= (*column)->needs;
  FOR_EACH (row, stage->rows)
    if ((*row)->uses & bounding) PUSH(arena, rows, *row);
  return rows;
}

// `subscript` without the terms from data that are the same for all of a row.
static const Expr *without_offsets(Ir *ir, const Expr *subscript, const Expr *column) {
  Linear sum = linear_of(subscript), rest = sum;
  for (const Term *term = sum.terms; term < sum.terms + sum.count; term++)
    if (term->atom->uses && !(term->atom->uses & column->uses) &&
        is_led_by_data(ir->arena, &term->atom, 1))
      linear_add_atom(&rest, term->atom, -term->factor);
  return rest.count == sum.count ? subscript : linear_expr(ir, &rest);
}

// The dimension that `column` steps through, times those that its rows do.
static Room room_in(Ir *ir, const Tensor *tensor, const Expr *const *subscripts,
                    const Expr *column) {
  Room room = {.terms = ir_integer(ir, 1)};
  bool is_packed = false;
  for (int d = 0; d < tensor->rank; d++) {
    const Expr *subscript = subscripts[d], *steady = without_offsets(ir, subscript, column);
    bool is_row = subscript->op == OP_INDEX && subscript->uses & column->needs;
    double steps = is_row ? 1 : steps_for_an_element(ir->arena, steady, column);
    if (!steps) continue;
    if (subscript->uses & column->uses)
      is_packed |= steady != subscript || is_led_by_data(ir->arena, column->args, 1);
    const Expr *length = simple(ir, OP_MAX, tensor->shape[d], ir_integer(ir, 0));
    if (subscript == column) room.length = length;
    room.terms = times(ir, room.terms, scaled(ir, length, (int64_t)fmin(ceil(steps), INT16_MAX)));
  }
  return is_packed ? room : (Room){0};
}

Room room_for_terms(Ir *ir, const Stage *stage, const Expr *column) {
  Room room = {0};
  ExprList reads = stage_reads(ir->arena, stage);
  FOR_EACH (read, reads)
    if (!room.terms) room = room_in(ir, (*read)->as.tensor, (*read)->args, column);
  FOR_EACH (store, stage->stores)
    if (!room.terms && store->target) room = room_in(ir, store->target, store->subscripts, column);
  return room;
}
