// Moves the chunks of a loop's streams between memory and their tiles. All the block's threads take
// part, each with a few vectors, in the order in which the tensor lies.
#include "compiler/schedule/loop/writer.h"

#include "compiler/codegen/run.h"
#include "compiler/codegen/values.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/loop/feed.h"
#include "compiler/schedule/loop/steps.h"
#include "runtime/base/text.h"

#include <math.h>

// A tile's coordinates are the pass, the part, and then the stream's indices.
enum { PASS, PART, OWN, MOST_COORDINATES = OWN + MAX_LEVELS };

typedef struct {
  int number;
  const Stream *stream;
  int count, extents[MOST_COORDINATES];
  int order[MOST_COORDINATES]; // the fastest first
  int width;                   // of a vector, along the fastest
  int vectors;
  Local *fetched;
} Route;

struct Mover {
  NestWriter *w;
  const Step *loop;
  const Expr *passes;
  LIST(Route) routes;
};

const Expr *place_part(const NestWriter *w, const Expr *part, ExprMap *leaves) {
  Ir *ir = w->ir;
  const ExprList *axes = &w->nest->axes;
  if (!axes->count) return simple(ir, OP_EQUAL, part, ir_integer(ir, 0));
  int each = block_parts(w->team), axis = axes->count - 1;
  const Expr *one = ir_integer(ir, 1), *rest = plus(ir, scaled(ir, w->block, each), part),
             *inside = NULL;
  if (!w->team->is_flat && axis) {
    const Expr *extent = axis_extent(axes->items[axis]);
    const Expr *blocks = simple(ir, OP_MAX, divided_up(ir, extent, each), one);
    const Expr *last = plus(ir, scaled(ir, simple(ir, OP_MODULO, w->block, blocks), each), part);
    map_put(leaves, axes->items[axis--], last);
    inside = below(ir, last, extent);
    rest = simple(ir, OP_FLOOR_DIVIDE, w->block, blocks);
  }
  for (; axis > 0; axis--) {
    const Expr *extent = simple(ir, OP_MAX, axis_extent(axes->items[axis]), one);
    map_put(leaves, axes->items[axis], simple(ir, OP_MODULO, rest, extent));
    rest = simple(ir, OP_FLOOR_DIVIDE, rest, extent);
  }
  const Expr *extent = axis_extent(axes->items[0]);
  map_put(leaves, axes->items[0], inside ? position(ir, NULL, rest, extent) : rest);
  return inside ? inside : below(ir, rest, extent);
}

// An element of a stream, at some coordinates of its tile.
typedef struct {
  const Expr *offset, *inside, *in_tile;
} StreamSpot;

static const Expr *leaf_or_load(Rewrite *self, const Expr *expr) {
  if (expr->op == OP_GIVEN) return map_get(self->context, expr);
  if (expr->op != OP_READ) return NULL;
  const Tensor *tensor = expr->as.tensor;
  const Expr *const *at = rewrite_each(self, expr->args, expr->count);
  const Expr *args[] = {tensor_offset(self->ir, tensor, at), tensor_holds(self->ir, tensor, at)};
  return ir_node(self->ir, OP_LOAD, expr->type, expr->as, 2, args);
}

// A chunk may overhang the passes and the parts, so bounds are proved only once those are put in.
static StreamSpot spot_at(const Mover *mover, const Route *route, const Expr *start,
                          const Expr *const *at) {
  const NestWriter *w = mover->w;
  Ir *ir = w->ir;
  const Stream *stream = route->stream;
  ExprMap leaves = {.arena = ir->arena};
  ExprList nodes = walk(ir->arena, stream->element);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_GIVEN) map_put(&leaves, *node, map_get(&w->leaves, *node));
  map_put(&leaves, mover->loop->pass, plus(ir, start, at[PASS]));
  const Expr *has_part = place_part(w, at[PART], &leaves), *own[MAX_LEVELS];
  Rewrite *placing = rewrite_create(ir);
  placing->context = &leaves;
  placing->before = leaf_or_load;
  for (int i = 0; i < stream->indices.count; i++)
    own[i] = placing->images[i] = plus(ir, index_low(stream->indices.items[i]), at[OWN + i]);
  const Tensor *tensor = stream->element->as.tensor;
  const Expr *const *subscripts = rewrite_each(placing, stream->element->args, tensor->rank);
  const Expr *inside = tensor_holds(ir, tensor, subscripts);
  if (stream->is_output)
    inside =
        both(ir, both(ir, inside, has_part), below(ir, plus(ir, start, at[PASS]), mover->passes));
  return (StreamSpot){tensor_offset(ir, tensor, subscripts), inside,
                      tile_element(w, route->number, at[PASS], at[PART], own)};
}

static StreamSpot spot_of_vector(const Mover *mover, const Route *route, const Expr *start,
                                 const Expr *vector) {
  Ir *ir = mover->w->ir;
  const Expr *at[MOST_COORDINATES] = {0};
  for (int i = 0; i < route->count; i++) {
    int extent = route->extents[route->order[i]] / (i ? 1 : route->width);
    const Expr *own = modulo(ir, vector, extent);
    at[route->order[i]] =
        i ? own : plus(ir, scaled(ir, own, route->width), lane_of(ir, route->width));
    vector = divided(ir, vector, extent);
  }
  return spot_at(mover, route, start, at);
}

static bool run_at(Ir *ir, const Route *route, StreamSpot spot, Run *run) {
  const Tensor *tensor = route->stream->element->as.tensor;
  if (route->width > 1)
    return find_run(ir, tensor, spot.offset, spot.inside, run) && run->width == route->width;
  *run = (Run){.width = 1,
               .alignment = type_info[tensor->type].bytes,
               .address = address_of(ir, tensor, spot.offset),
               .element = ir_integer(ir, 0),
               .wanted = spot.inside};
  return true;
}

static void order_coordinates(const Mover *mover, Route *route) {
  Ir *ir = mover->w->ir;
  const Expr *zero = ir_integer(ir, 0), *at[MOST_COORDINATES] = {0};
  for (int i = 0; i < route->count; i++)
    at[i] = ir_index(ir, i, zero, ir_integer(ir, route->extents[i]), NULL);
  Access access = {route->stream->element->as.tensor,
                   .offset = spot_at(mover, route, zero, at).offset};
  double strides[MOST_COORDINATES];
  for (int i = 0; i < route->count; i++) {
    strides[i] = route->extents[i] > 1 ? fabs(stride_along(ir, &access, at[i])) : 0;
    if (!strides[i]) strides[i] = INFINITY;
    int place = i;
    for (; place && strides[route->order[place - 1]] >= strides[i]; place--)
      route->order[place] = route->order[place - 1];
    route->order[place] = i;
  }
}

static Route plan_route(const Mover *mover, int number) {
  const NestWriter *w = mover->w;
  Ir *ir = w->ir;
  const Stream *stream = &w->chunk.feed->streams.items[number];
  Route route = {
      number, stream, OWN,
      .extents = {w->chunk.feed->passes, stream->differs_by_part ? block_parts(w->team) : 1}};
  FOR_EACH (index, stream->indices)
    route.extents[route.count++] = (int)index_extent(ir, *index)->range.low;
  order_coordinates(mover, &route);
  int elements = route.extents[PASS] * route.extents[PART] * stream->row;
  // A vector that is wider than 16 bytes in the tile would meet its neighbour in a bank.
  int bytes = type_info[stream->element->as.tensor->type].bytes;
  route.width = VECTOR_BYTES / (type_info[stream->value->type].bytes > bytes ? 2 * bytes : bytes);
  while (route.extents[route.order[0]] % route.width ||
         (route.width > 1 && elements / route.width < block_size(w->team) / 2))
    route.width /= 2;
  const Expr *any = local_element(ir, local_of_type(ir, "any", TYPE_U16), TYPE_I64, (ExprList){0});
  Run run;
  if (!run_at(ir, &route, spot_of_vector(mover, &route, scaled(ir, any, route.extents[PASS]), any),
              &run))
    route.width = 1;
  route.vectors = elements / route.width;
  return route;
}

static int slots_of(const Mover *mover, const Route *route) {
  return (int)divide_up(route->vectors, block_size(mover->w->team));
}

Mover *declare_tiles(NestWriter *w, const Step *loop, const Expr *passes) {
  Ir *ir = w->ir;
  const Feed *feed = &w->team->loops[loop->number].feed;
  Mover *mover = NEW(ir->arena, Mover);
  *mover = (Mover){w, loop, .passes = passes};
  w->chunk = (Chunk){feed, .tiles = NEW_ARRAY(ir->arena, Local *, feed->streams.count)};
  for (int i = 0; i < feed->streams.count; i++) {
    const Stream *stream = &feed->streams.items[i];
    const Tensor *tensor = stream->element->as.tensor;
    // A last chunk copies out bytes that no pass wrote, which C++ forbids for a bool.
    Type type = stream->is_output && tensor->type == TYPE_BOOL ? TYPE_U8 : stream->value->type;
    w->chunk.tiles[i] = declare_shared(w, JOIN(ir->arena, tensor->name, "_tile"), type,
                                       feed->passes * tile_pitch(w->team, stream));
    Route route = plan_route(mover, i);
    if (!stream->is_output) {
      route.fetched =
          local_of_type(ir, JOIN(ir->arena, tensor->name, "_ahead"), stream->element->type);
      route.fetched->type =
          arena_printf(ir->arena, "tk::Pack<%s, %d>", type_info[tensor->type].cuda, route.width);
      Statement *declaration =
          add_statement(w->e, (Statement){STATEMENT_DECLARE, .local = route.fetched});
      PUSH(ir->arena, declaration->extents, slots_of(mover, &route));
    }
    PUSH(ir->arena, mover->routes, route);
  }
  return mover;
}

// Opens the loop over a thread's vectors.
static StreamSpot open_vectors(const Mover *mover, const Route *route, const Expr *start,
                               const Expr **slot) {
  NestWriter *w = mover->w;
  Ir *ir = w->ir;
  Statement *loop;
  *slot = open_count(w, "slot", ir_integer(ir, slots_of(mover, route)), &loop);
  loop->unrolled = true;
  const Expr *vector = plus(ir, scaled(ir, *slot, block_size(w->team)), w->thread);
  open_if(w->e, below(ir, vector, ir_integer(ir, route->vectors)));
  return spot_of_vector(mover, route, start, vector);
}

static Run planned_run(Ir *ir, const Route *route, StreamSpot spot) {
  Run run;
  if (!run_at(ir, route, spot, &run))
    arena_abandon(ir->arena,
                  fail(TK_ERROR_INTERNAL, "a stream's vector is not where it was planned"));
  return run;
}

void fetch_chunk(Mover *mover, const Expr *start) {
  NestWriter *w = mover->w;
  Ir *ir = w->ir;
  FOR_EACH (route, mover->routes) {
    if (route->stream->is_output) continue;
    Scope *around = open_moment(w);
    const Expr *slot;
    Run run = planned_run(ir, route, open_vectors(mover, route, start, &slot));
    const Expr *pack = local_element(ir, route->fetched, TYPE_BOOL, (ExprList){&slot, 1, 1});
    if (!is_integer(run.wanted, 1)) assign(w->e, pack, spelled(ir, TYPE_BOOL, "{}"));
    open_if(w->e, run.wanted);
    assign(w->e, pack, run_call(ir, &run, "tk::load", NULL));
    leave_to(w->e, around);
  }
}

void prefetch_chunk(Mover *mover, const Expr *start) {
  NestWriter *w = mover->w;
  Ir *ir = w->ir;
  FOR_EACH (route, mover->routes) {
    if (route->stream->is_output) continue;
    Scope *around = open_moment(w);
    const Expr *slot, *lane = lane_of(ir, route->width), *zero = ir_integer(ir, 0);
    StreamSpot spot = open_vectors(mover, route, start, &slot);
    open_if(w->e, replace_leaf(ir, spot.inside, lane, zero));
    const Expr *first = address_of(ir, route->stream->element->as.tensor,
                                   replace_leaf(ir, spot.offset, lane, zero));
    evaluate(w->e, call(ir, TYPE_BOOL, "tk::prefetch", first, NULL));
    leave_to(w->e, around);
  }
}

void unpack_chunk(Mover *mover, const Expr *start) {
  NestWriter *w = mover->w;
  Ir *ir = w->ir;
  FOR_EACH (route, mover->routes) {
    const Stream *stream = route->stream;
    if (stream->is_output) continue;
    Scope *around = open_moment(w);
    const Expr *at[2];
    StreamSpot spot = open_vectors(mover, route, start, &at[0]);
    at[1] = planned_run(ir, route, spot).element;
    open_lane(w, lane_of(ir, route->width));
    const Expr *element =
        local_element(ir, route->fetched, stream->element->type, (ExprList){at, 2, 2});
    assign(w->e, spot.in_tile, replace_leaf(ir, stream->value, stream->element, element));
    leave_to(w->e, around);
  }
}

void store_chunk(Mover *mover, const Expr *start) {
  NestWriter *w = mover->w;
  Ir *ir = w->ir;
  FOR_EACH (route, mover->routes) {
    const Expr *element = route->stream->element, *slot;
    if (!route->stream->is_output) continue;
    Scope *around = open_moment(w);
    StreamSpot spot = open_vectors(mover, route, start, &slot);
    Run run = planned_run(ir, route, spot);
    Local *values =
        local_of_type(ir, JOIN(ir->arena, element->as.tensor->name, "_out"), element->type);
    Statement *declaration = add_statement(w->e, (Statement){STATEMENT_DECLARE, .local = values});
    PUSH(ir->arena, declaration->extents, route->width);
    Scope *vector = w->e->scope;
    open_lane(w, lane_of(ir, route->width));
    assign(w->e, local_element(ir, values, element->type, (ExprList){&run.element, 1, 1}),
           spot.in_tile);
    leave_to(w->e, vector);
    open_if(w->e, run.wanted);
    evaluate(w->e, run_call(ir, &run, "tk::store",
                            local_element(ir, values, element->type, (ExprList){0})));
    leave_to(w->e, around);
  }
}
