#include "compiler/transform/turn.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/access.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/limit.h"
#include "runtime/base/text.h"

enum { FEWEST_PLANES = 8 };

// With fewer visits to each element, places that data keeps close together cost less than a copy.
enum { FEWEST_VISITS = 8 };

// The one dimension that `index` subscripts, if it does so alone and that is not the last; else -1.
static int plane_dimension(const Tensor *tensor, const Expr *const *subscripts, const Expr *index) {
  int found = -1;
  for (int d = 0; d < tensor->rank; d++) {
    if (!(subscripts[d]->needs & index->uses)) continue;
    if (found >= 0 || subscripts[d] != index) return -1;
    found = d;
  }
  return found < tensor->rank - 1 ? found : -1;
}

static bool is_picked_in_planes(Ir *ir, const Tensor *tensor, const Expr *const *subscripts,
                                const Expr *row) {
  if (plane_dimension(tensor, subscripts, row) < 0) return false;
  if (!is_irregular(ir->arena, subscripts[tensor->rank - 1])) return false;
  Access access = access_at(ir, tensor, subscripts);
  return stride_along(ir, &access, row) > 1;
}

static double visits_to_each(Ir *ir, const Tensor *tensor, const Expr *const *subscripts) {
  ExprList nodes = walk_all(ir->arena, subscripts, tensor->rank, outside_reductions, NULL);
  double visits = type_info[tensor->type].bytes / tensor_bytes(ir, tensor);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_INDEX) visits *= expected_trips(ir, *node);
  return visits;
}

const Expr *row_of_planes(Ir *ir, const Stage *stage, double *visits) {
  const Store *store = stage->stores.items;
  const Expr *best = NULL;
  ExprList reads = stage_reads(ir->arena, stage);
  *visits = 0;
  FOR_EACH (row, stage->rows) {
    double own = 0;
    if (store->mode == STORE_ATOMIC &&
        is_picked_in_planes(ir, store->target, store->subscripts, *row))
      own += visits_to_each(ir, store->target, store->subscripts);
    FOR_EACH (read, reads)
      if (is_picked_in_planes(ir, (*read)->as.tensor, (*read)->args, *row))
        own += visits_to_each(ir, (*read)->as.tensor, (*read)->args);
    if (own && own >= *visits) best = *row, *visits = own;
  }
  return best;
}

static const Expr *const *moved_last(Arena *arena, const Expr *const *items, int count, int which) {
  const Expr **moved = NEW_ARRAY(arena, const Expr *, count);
  for (int i = 0; i < count; i++) moved[i == which ? count - 1 : i - (i > which)] = items[i];
  return moved;
}

static Tensor *turned_scratch(Compilation *c, const Tensor *tensor, int dimension) {
  Tensor *turned =
      scratch_tensor(c, JOIN(c->arena, tensor->name, "_turned"), tensor->type, tensor->rank,
                     moved_last(c->arena, tensor->shape, tensor->rank, dimension));
  turned->buffer->purpose = "turned, so that what data picks is a run of all its planes";
  return turned;
}

static Tensor *turned_copy(Compilation *c, const Tensor *tensor, int dimension) {
  Tensor *copy = turned_scratch(c, tensor, dimension);
  int rank = tensor->rank;
  copy->indices = spanning_indices(c->ir, copy);
  const Expr **subscripts = NEW_ARRAY(c->arena, const Expr *, rank);
  for (int d = 0; d < rank; d++)
    subscripts[d] = copy->indices.items[d == dimension ? rank - 1 : d - (d > dimension)];
  copy->value = ir_read(c->ir, tensor, subscripts);
  return copy;
}

typedef struct {
  Compilation *c;
  const Expr *row;
  TensorList *made;
} Turner;

static const Tensor *copy_to_read(const Turner *turner, const Tensor *tensor, int dimension) {
  Compilation *c = turner->c;
  const Tensor *copy = turned_copy(c, tensor, dimension);
  const Tensor *stored = stored_tensor(c->stored, copy->value, copy->rank);
  if (stored) return stored;
  FOR_EACH (other, *turner->made)
    if ((*other)->value == copy->value) return *other;
  PUSH(c->arena, *turner->made, copy);
  return copy;
}

static const Expr *read_turned(Rewrite *self, const Expr *expr, const Expr *const *args) {
  const Turner *turner = self->context;
  int dimension = expr->op == OP_READ ? plane_dimension(expr->as.tensor, args, turner->row) : -1;
  if (dimension < 0) return NULL;
  return ir_read(self->ir, copy_to_read(turner, expr->as.tensor, dimension),
                 moved_last(self->ir->arena, args, expr->count, dimension));
}

static Stage turning_back(Compilation *c, const Tensor *turned, const Tensor *target,
                          int dimension) {
  ExprList indices = spanning_indices(c->ir, target);
  Stage stage = {.rows = indices};
  PUSH(c->arena, stage.stores,
       (Store){.target = target,
               .indices = indices,
               .subscripts = indices.items,
               .value = ir_read(c->ir, turned,
                                moved_last(c->arena, indices.items, target->rank, dimension)),
               .condition = ir_bool(c->ir, true)});
  return stage;
}

// Whether the statement has one target, and either updates it atomically or defines all of it.
static bool can_turn_its_target(Ir *ir, const Stage *statement) {
  const Store *store = statement->stores.items;
  FOR_EACH (other, statement->stores)
    if (!other->target != (other > store) || other->indices.count > statement->rows.count)
      return false;
  const Tensor *target = store->target;
  return store->mode == STORE_ATOMIC ||
         (!target->previous && is_integer(store->condition, 1) && !store->may_collide &&
          point_count(ir, statement->rows.items, statement->rows.count) ==
              tensor_elements(ir, target));
}

StageList turn_planes_last(Compilation *c, const Stage *statement, TensorList *made) {
  Ir *ir = c->ir;
  StageList stages = {0};
  if (!can_turn_its_target(ir, statement)) return stages;
  double visits;
  Turner turner = {c, row_of_planes(ir, statement, &visits), made};
  if (visits < FEWEST_VISITS || typical_extent(ir, turner.row) < FEWEST_PLANES) return stages;
  Rewrite *turning = rewrite_create(ir);
  turning->context = &turner;
  turning->after = read_turned;
  Stage turned = stage_rewrite(turning, statement);
  Store *store = turned.stores.items;
  const Tensor *target = store->target;
  int dimension = plane_dimension(target, store->subscripts, turner.row);
  if (dimension < 0) {
    PUSH(c->arena, stages, turned);
    return stages;
  }
  if (!fits_scratch(c, target)) return stages;
  if (store->mode == STORE_ATOMIC) {
    Tensor *start = turned_copy(c, target->previous, dimension);
    PUSH(c->arena, stages, defining_stage(c, start));
    start->value = NULL; // which nothing may take for what the buffer goes on to hold
    store->target = updated_scratch(c, start);
  } else {
    store->target = turned_scratch(c, target, dimension);
  }
  store->subscripts = moved_last(c->arena, store->subscripts, target->rank, dimension);
  PUSH(c->arena, stages, turned);
  PUSH(c->arena, stages, turning_back(c, store->target, target, dimension));
  return stages;
}
