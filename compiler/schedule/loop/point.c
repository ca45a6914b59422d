#include "compiler/schedule/loop/point.h"

#include "compiler/codegen/tile.h"
#include "compiler/codegen/values.h"
#include "compiler/schedule/loop/feed.h"

const Expr *open_count(NestWriter *w, const char *name, const Expr *count, Statement **loop) {
  const Expr *index = ir_index(w->ir, 0, ir_integer(w->ir, 0), count, name);
  Statement *opened = open_loop(w->e, index, false);
  opened->local->name = name ? name : "i";
  if (loop) *loop = opened;
  const Expr *variable = emit(w->e, index);
  open_moment(w);
  w->e->scope->outer = w->e->scope->outer->outer; // the index's node may stand for another inside
  return variable;
}

Scope *open_moment(NestWriter *w) {
  Scope *around = w->e->scope;
  w->e->scope = NEW(w->ir->arena, Scope);
  *w->e->scope = (Scope){around, around->body, {.arena = w->ir->arena}};
  return around;
}

const Expr *tile_element(const NestWriter *w, int number, const Expr *pass, const Expr *part,
                         const Expr *const *indices) {
  Ir *ir = w->ir;
  const Stream *stream = &w->chunk.feed->streams.items[number];
  const Expr *at = stream->differs_by_part ? part : ir_integer(ir, 0);
  for (int i = 0; i < stream->indices.count; i++) {
    const Expr *index = stream->indices.items[i];
    at = plus(ir, times(ir, at, index_extent(ir, index)), minus(ir, indices[i], index_low(index)));
  }
  at = plus(ir, scaled(ir, pass, tile_pitch(w->team, stream)), at);
  return local_element(ir, w->chunk.tiles[number], stream->value->type, (ExprList){&at, 1, 1});
}

// A spare team does not write the state in memory, so it may read that at the wrong moment. Its
// results go to its own place in a tile, which is never stored; but a lone part's tile has no such.
const Expr *writes_results(const NestWriter *w) {
  return w->nest->axes.count ? ir_bool(w->ir, true) : w->has_parts;
}

const Expr *waiting_element(const NestWriter *w, int stream, const Expr *side) {
  if (!w->chunk.waiting || !w->chunk.waiting[stream]) return NULL;
  const Expr *at[] = {w->chunk.turn, side};
  return local_element(w->ir, w->chunk.waiting[stream],
                       w->chunk.feed->streams.items[stream].value->type, (ExprList){at, 2, 2});
}

const Expr *streamed_element(const NestPoint *at, const ExprMap *uses, const Expr *node) {
  const NestWriter *w = at->w;
  const StreamUse *use = map_get(uses, node);
  if (!use) return NULL;
  return tile_element(w, use->stream, w->chunk.pass, plus(w->ir, w->first_part, at->side),
                      rewrite_each(at->rewrite, use->indices.items, use->indices.count));
}

// In shared memory, neighbouring threads use neighbouring banks.
const Expr *element_on_chip(const NestPoint *at, const State *state, const Expr *element) {
  const NestWriter *w = at->w;
  Ir *ir = w->ir;
  const Local *local = w->states[state - w->nest->states.items];
  bool is_in_registers = home_of(w->team, state) == IN_REGISTERS;
  ExprList subscripts = {0};
  const Expr *offset = ir_integer(ir, 0), *part = plus(ir, w->first_part, at->side);
  if (w->team->is.parts > 1) PUSH(ir->arena, subscripts, at->side);
  for (int d = 0; d < element->count; d++) {
    if (!is_own_dimension(state, d)) continue;
    const Expr *subscript = is_in_registers && d == dealt_dimension(w->team, state)
                                ? at->steps[at->dealt->as.number]
                                : rewrite(at->rewrite, element->args[d]);
    PUSH(ir->arena, subscripts, subscript);
    if (!is_in_registers)
      offset = plus(ir, offset, scaled(ir, subscript, shared_stride(w->team, state, d)));
  }
  if (is_in_registers) return local_element(ir, local, element->type, subscripts);
  offset = w->team->is.members == 1
               ? plus(ir, scaled(ir, offset, block_parts(w->team)), part)
               : plus(ir, scaled(ir, part, shared_place(w->team, state)->pitch), offset);
  return local_element(ir, local, element->type, (ExprList){&offset, 1, 1});
}

const Expr *held_element(const NestPoint *at, int number) {
  Ir *ir = at->w->ir;
  const HeldInput *held = &at->w->team->held.items[number];
  ExprList subscripts = {0};
  if (differs_by_side(at->w->team, held->element)) PUSH(ir->arena, subscripts, at->side);
  FOR_EACH (index, held->indices) PUSH(ir->arena, subscripts, at->steps[(*index)->as.number]);
  return local_element(ir, at->w->held[number], held->element->type, subscripts);
}

static const Expr *lower_node(Rewrite *self, const Expr *expr) {
  NestPoint at = *(const NestPoint *)self->context;
  const NestWriter *w = at.w;
  Ir *ir = w->ir;
  at.rewrite = self;
  if (expr->op == OP_GIVEN) {
    const Expr *value = map_get(&w->leaves, expr);
    bool is_last = w->nest->axes.count && expr == w->nest->axes.items[w->nest->axes.count - 1];
    return is_last ? plus(ir, value, at.side) : value;
  }
  const Expr *streamed = w->chunk.feed ? streamed_element(&at, &w->chunk.feed->reads, expr) : NULL;
  if (streamed) return streamed;
  const Expr *flag =
      expr->op == OP_ADD && expr->args[1]->op == OP_CAST ? expr->args[1]->args[0] : expr;
  if (w->loop && expr->type == TYPE_I32 && flag->type == TYPE_BOOL)
    return call(ir, TYPE_I32, "tk::count_if", rewrite(self, expr->args[0]), rewrite(self, flag),
                NULL);
  if (expr->op != OP_READ) return lower_arithmetic(self, expr);
  int held = w->loop ? held_number(w->team, expr, at.dealt) : -1;
  if (held >= 0) return held_element(&at, held);
  const State *state = state_of(w->nest, expr->as.tensor);
  if (home_of(w->team, state) == IN_MEMORY || state == at.in_memory)
    return lower_read(self, expr, NULL);
  return simple(ir, OP_SELECT, rewrite(self, tensor_holds(ir, expr->as.tensor, expr->args)),
                element_on_chip(&at, state, expr), ir_constant(ir, expr->type, (Value){0}));
}

NestPoint *first_point(NestWriter *w, const Expr *side) {
  NestPoint *at = NEW(w->ir->arena, NestPoint);
  *at = (NestPoint){w, rewrite_create(w->ir), .members = members_in(w->team, w->loop),
                    .copies = w->team->is.parts, .side = side};
  at->rewrite->context = at;
  at->rewrite->before = lower_node;
  return at;
}

static const Expr *dealt_place(Ir *ir, int run, const Expr *slot, const Expr *member,
                               const Expr *sharers) {
  const Expr *vector = plus(ir, times(ir, divided(ir, slot, run), sharers), member);
  return plus(ir, scaled(ir, vector, run), modulo(ir, slot, run));
}

NestPoint *inner_point(const NestPoint *outer, const Expr *index, const Expr *step,
                       const Expr *value) {
  Arena *arena = outer->w->ir->arena;
  NestPoint *at = COPY_ARRAY(arena, outer, 1);
  at->rewrite = COPY_ARRAY(arena, outer->rewrite, 1);
  at->rewrite->context = at;
  at->rewrite->done = (ExprMap){.arena = arena};
  at->rewrite->outer = outer->rewrite;
  at->rewrite->bound = index->uses;
  at->rewrite->images[index->as.number] = value;
  at->steps[index->as.number] = step;
  at->bound = (outer->bound & (index->uses - 1)) | index->uses;
  return at;
}

const Expr *lane_of(Ir *ir, int64_t count) {
  if (count == 1) return ir_integer(ir, 0);
  return ir_index(ir, LANE_LEVELS, ir_integer(ir, 0), ir_integer(ir, count), "lane");
}

void open_lane(NestWriter *w, const Expr *lane) {
  if (!is_constant(lane)) open_loop(w->e, lane, true);
}

NestPoint *open_index(const NestPoint *outer, const Expr *index, const Expr *member,
                      const Expr *sharers, const Expr **step) {
  NestWriter *w = outer->w;
  Ir *ir = w->ir;
  const Expr *low = rewrite(outer->rewrite, index_low(index));
  const Expr *extent = rewrite(outer->rewrite, index_extent(ir, index)), *count = extent;
  if (sharers)
    count = simple(ir, OP_FLOOR_DIVIDE, shifted(ir, plus(ir, extent, sharers), -1), sharers);
  int64_t steps = fixed_steps(w->team, index, sharers ? outer->members : 1);
  bool unrolls =
      is_unrolled(steps, outer->copies) && !w->team->is.is_grid && index != outer->rolled;
  if (unrolls) count = ir_integer(ir, steps);
  Statement *loop = NULL;
  *step = is_integer(count, 1) ? ir_integer(ir, 0)
                               : open_count(w, sharers ? "slot" : index->name, count, &loop);
  if (loop) loop->unrolled = unrolls;
  if (loop && index == outer->rolled) loop->most_copies = 1;
  const Expr *place =
      sharers ? dealt_place(ir, dealt_run(w->team, index), *step, member, sharers) : *step;
  const Expr *is_inside = below(ir, place, extent);
  if (sharers && unrolls && is_constant(extent)) // the CUDA compiler cannot bound the member
    is_inside = simple(ir, OP_OR, below(ir, *step, divided(ir, extent, outer->members)), is_inside);
  if (sharers || unrolls) open_if(w->e, is_inside);
  if (sharers) place = emit(w->e, position(ir, index->name, place, extent));

  NestPoint *at = inner_point(outer, index, *step, plus(ir, low, place));
  at->loop = loop;
  at->rolled = NULL;
  at->copies *= unrolls ? (int)steps : 1;
  if (sharers) at->dealt = index;
  return at;
}
