#include "compiler/specialise/invert.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

// Strides multiply the terms that a gather looks at, and so does a target that is mostly untouched.
enum { MOST_STRIDES = 64, MOST_UNTOUCHED = 4 };

// A subscript is `stride * major + minor + rest`, and is solved for those one or two indices.
typedef struct {
  const Expr *major, *minor; // the second is null unless it stays below the stride
  int64_t stride;
} Solution;

static bool solve(Ir *ir, const Expr *subscript, Solution *solution) {
  Linear sum = linear_of(subscript);
  *solution = (Solution){0};
  for (const Term *term = sum.terms; term < sum.terms + sum.count; term++) {
    if (is_known_at_launch(ir->arena, term->atom)) continue;
    if (term->atom->op != OP_INDEX || !range_within(subscript->range, -INT64_MAX, INT64_MAX))
      return false;
    if (term->factor > 0 &&
        (!solution->major || typical_extent(ir, term->atom) > typical_extent(ir, solution->major)))
      *solution = (Solution){term->atom, .stride = term->factor};
  }
  if (sum.count != 2 || __builtin_popcountll(subscript->uses) != 2) return solution->major;
  for (int i = 0; i < 2; i++) {
    Term major = sum.terms[i], minor = sum.terms[!i];
    if (minor.factor == 1 && major.factor > 1 &&
        range_within(minor.atom->range, 0, major.factor - 1))
      *solution = (Solution){major.atom, minor.atom, major.factor};
  }
  return solution->major;
}

static const Expr *in_range(Rewrite *with, const Expr *index) {
  Ir *ir = with->ir;
  const Expr *value = with->images[index->as.number];
  return both(ir, simple(ir, OP_LESS_EQUAL, index_low(index), value),
              below(ir, value, index_end(index)));
}

// Gives the solved indices their values at `place`, and says whether a term lands there.
static const Expr *land_on(Rewrite *with, const Expr *subscript, Solution s, const Expr *place) {
  Ir *ir = with->ir;
  const Expr *rest = minus(ir, subscript, scaled(ir, s.major, s.stride));
  if (s.minor) rest = minus(ir, rest, s.minor);
  const Expr *distance = minus(ir, place, rewrite(with, rest));
  const Expr *remainder = modulo(ir, distance, s.stride);
  with->images[s.major->as.number] = divided(ir, distance, s.stride);
  if (s.minor) with->images[s.minor->as.number] = remainder;
  return both(
      ir, s.minor ? in_range(with, s.minor) : simple(ir, OP_EQUAL, remainder, ir_integer(ir, 0)),
      in_range(with, s.major));
}

const Expr *inverted_scatter(Ir *ir, const Tensor *update) {
  const Expr *value = update->value;
  if (update->update != UPDATE_ADD || !type_is_float(update->type) || value->op != OP_MULTIPLY ||
      value->nesting || update->condition->nesting)
    return NULL;
  FOR_EACH (index, update->indices)
    if (!is_rectangular(ir->arena, *index)) return NULL;
  Solution solutions[MAX_RANK];
  Levels placed = 0, solved = 0;
  double strides = 1;
  for (int d = 0; d < update->rank; d++) {
    Solution *s = &solutions[d];
    if ((update->subscripts[d]->uses & placed) || !solve(ir, update->subscripts[d], s)) return NULL;
    placed |= update->subscripts[d]->uses;
    solved |= s->major->uses | (s->minor ? s->minor->uses : 0);
    strides *= s->minor ? 1 : (double)s->stride;
  }
  // With one index to each subscript, no two terms that it tells apart collide.
  bool contracts = value->args[0]->uses & value->args[1]->uses & ~placed;
  if (!contracts || __builtin_popcountll(placed) == update->rank) return NULL;

  Reindexing to = {rewrite_create(ir), spanning_indices(ir, update)};
  FOR_EACH (index, update->indices)
    if (!((*index)->uses & solved)) reindexing_keep(&to, *index);
  if (strides > MOST_STRIDES || typical_points(ir, to.indices) >
                                    MOST_UNTOUCHED * strides * typical_points(ir, update->indices))
    return NULL;
  const Expr *lands = ir_bool(ir, true);
  for (int d = 0; d < update->rank; d++)
    lands = both(ir, lands,
                 land_on(to.rewrite, update->subscripts[d], solutions[d], to.indices.items[d]));
  const Expr *sum = simple(ir, OP_SELECT, both(ir, lands, rewrite(to.rewrite, update->condition)),
                           rewrite(to.rewrite, value), ir_real(ir, value->type, 0));
  for (int level = to.indices.count - 1; level >= update->rank; level--)
    sum = simple(ir, OP_SUM, to.indices.items[level], sum);
  return sum;
}
