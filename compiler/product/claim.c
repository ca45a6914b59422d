// Decides whether a stage is a contraction worth tiling, and which schedule runs it.
#include "compiler/product/claim.h"

#include "compiler/fuse/domain.h"
#include "compiler/fuse/overwrite.h"
#include "compiler/product/group.h"
#include "compiler/product/notes.h"
#include "compiler/product/operand.h"
#include "compiler/product/pack.h"
#include "compiler/product/reshape.h"
#include "compiler/product/thread.h"
#include "compiler/product/warp.h"
#include "compiler/schedule/skeleton.h"

#include <math.h>

enum { LEAST_TILE = 256, LEAST_DEPTH = 8, GROUP_VARIANTS = 8, MOST_JOINED_STORES = 8 };
enum { LEAST_ONE_ROW = 1024, TYPICAL_TILE = 64, SHORTEST_PART = 256, FEWEST_PARTS = 4 };

static int least_side(const Product *p) { return suits_tensor_cores(p) ? 2 : 4; }

static double shortest_side(const Product *p) {
  return fmin(typical_points(p->ir, p->sides[LEFT].indices),
              typical_points(p->ir, p->sides[RIGHT].indices));
}

// A vector times a matrix that lies across the sum would otherwise take two launches.
static bool suits_one_row(const Product *p) {
  double elements = typical_points(p->ir, p->stage->rows) * typical_points(p->ir, p->depth);
  bool along;
  return suits_groups(p) && !p->others.count &&
         typical_points(p->ir, p->stage->rows) >= LEAST_ONE_ROW &&
         elements >= LEAST_ONE_ROW * LEAST_ONE_ROW &&
         can_copy_side(p, LEFT, depth_tiling(p), &along) &&
         can_copy_side(p, RIGHT, depth_tiling(p), &along) && along;
}

static bool fills_tiles(const Product *p) {
  if (!p->sides[LEFT].indices.count) return suits_one_row(p);
  double rows = typical_points(p->ir, p->sides[LEFT].indices);
  double columns = typical_points(p->ir, p->sides[RIGHT].indices);
  return shortest_side(p) >= least_side(p) && rows * columns >= LEAST_TILE &&
         typical_points(p->ir, p->depth) >= LEAST_DEPTH;
}

// As in a softmax of a product.
static bool reduces_a_reduction(const Product *p) {
  FOR_EACH (other, p->others) {
    ExprList depth = {0};
    if (nest_term(p->ir->arena, *other, &depth)->nesting &&
        (*other)->uses != stage_row_levels(p->stage))
      return true;
  }
  return false;
}

static bool recognise_as_given(Compilation *c, const Stage *stage, Product *p, const char **note) {
  if (!find_product(c, stage, p, note)) return false;
  Stage *moved = NEW(c->arena, Stage);
  Product better;
  if (!suits_tensor_cores(p) && move_common_factors(p, moved) &&
      find_product(c, moved, &better, note) && suits_tensor_cores(&better))
    *p = better;
  if (fills_tiles(p)) return suits_tensor_cores(p) || fits_threads(p);
  if (!p->sides[LEFT].indices.count)
    *note = note_on_no_product(c, stage, p->reductions);
  else if (suits_tensor_cores(p))
    *note = note_on_small_product(p, least_side(p), LEAST_TILE, LEAST_DEPTH);
  return false;
}

// `p->stage` may then be another form of `stage`.
static bool recognise(Compilation *c, const Stage *stage, Product *p, const char **note) {
  if (recognise_as_given(c, stage, p, note)) return true;
  Stage *grouped = NEW(c->arena, Stage);
  const char *ignored = NULL;
  return split_grouped_row(c, stage, grouped) && recognise_as_given(c, grouped, p, &ignored);
}

// How many parts of the depth it would take to give every multiprocessor work.
static int parts_wanted(const Product *p) {
  Target target = p->c->facts->target;
  double tiles = typical_points(p->ir, p->batch);
  for (int side = 0; side < SIDES; side++)
    tiles *= ceil(typical_points(p->ir, p->sides[side].indices) / TYPICAL_TILE);
  bool has_clusters = suits_groups(p) && will_be_copied(p);
  // A skinny product is bound by memory, so it needs many blocks' loads in flight.
  int blocks_each = has_clusters ? 1 : shortest_side(p) < TYPICAL_TILE ? 10 : 4;
  double parts = blocks_each * target.multiprocessors / tiles;
  // A sum whose length is left to run time may be vast, and would then drift if it were kept whole.
  if (is_constant(point_count(p->ir, p->depth.items, p->depth.count)))
    parts = fmin(parts, typical_points(p->ir, p->depth) / SHORTEST_PART);
  return parts < (has_clusters ? FEWEST_PARTS * LARGEST_CLUSTER : FEWEST_PARTS) ? 1 : (int)parts;
}

static Function lower_product(Compilation *c, const Stage *stage) {
  Product p;
  const char *note = NULL, **name = &((Skeleton *)stage->schedule)->name;
  if (!find_product(c, stage, &p, &note) || p.others.count)
    arena_abandon(c->arena, fail(TK_ERROR_INTERNAL, "a contraction was lost after its claim"));
  if (!suits_tensor_cores(&p)) return lower_for_threads(&p, thread_shape(&p), name);
  GroupShapes shapes = group_shapes(&p, GROUP_VARIANTS);
  int variant = pick_candidate(c, shapes.count + (shapes.count ? 1 : WARP_VARIANTS));
  return variant < shapes.count ? lower_for_groups(&p, &shapes.items[variant], name)
                                : lower_for_warps(&p, variant - shapes.count, name);
}

// Every change leaves a valid stage, so one that stops being a contraction is only left unclaimed.
void claim_product(Compilation *c, Stage *stage, TensorList *made) {
  Product p;
  const char *note = NULL;
  if (!recognise(c, stage, &p, &note)) {
    if (note) stage->note = note;
    return;
  }
  Stage changed;
  if (reduces_a_reduction(&p)) {
    if (cut_product(&p, &changed, made)) *stage = changed;
    return;
  }
  int parts = parts_wanted(&p);
  if (parts > 1 && split_depth(&p, parts, &changed, made)) {
    *stage = changed;
    return;
  }
  *stage = suits_tensor_cores(&p) && pack_operands(&p, &changed, made) ? changed : *p.stage;
  bool found;
  while ((found = find_product(c, stage, &p, &note)) && cut_other_reductions(&p, &changed, made))
    *stage = changed;
  if (!found || p.others.count || !(suits_tensor_cores(&p) || fits_threads(&p))) return;
  FOR_EACH (term, p.terms)
    if ((*term)->nesting) return;
  if (!suits_tensor_cores(&p)) stage->note = note_on_operands(&p);
  Skeleton *skeleton = NEW(c->arena, Skeleton);
  *skeleton = (Skeleton){"product", lower_product};
  stage->schedule = skeleton;
}

static bool defines_its_elements(const Stage *stage, ExprList indices) {
  FOR_EACH (store, stage->stores) {
    if (!are_same_lists(store->indices, indices)) return false;
    if (store->mode == STORE_FAULT) continue;
    if (store->mode != STORE_SET || store->target->kind == TENSOR_UPDATED) return false;
  }
  return true;
}

// `later`, reading what `earlier` has just stored from registers. False if it reads any more of it.
static bool forward_results(Compilation *c, const Stage *earlier, Stage *later) {
  Rewrite *with = rewrite_create(c->ir);
  FOR_EACH (store, earlier->stores)
    if (store->target)
      rewrite_as(with, ir_read(c->ir, store->target, store->subscripts), store->value);
  ExprList before = stage_reads(c->arena, later);
  *later = stage_rewrite(with, later);
  ExprList reads = stage_reads(c->arena, later);
  FOR_EACH (read, reads)
    if (stage_writes(earlier, (*read)->as.tensor)) return false;
  // A statement that shares nothing gains nothing here.
  ExprList ours = stage_reads(c->arena, earlier);
  FOR_EACH (read, before)
    if (stage_writes(earlier, (*read)->as.tensor) || list_holds(&ours, *read)) return true;
  return false;
}

static bool recognise_statement(Compilation *c, const Stage *statement, Product *p) {
  Stage *normal = NEW(c->arena, Stage);
  const char *note = NULL;
  *normal = normalise_domain(c->ir, statement);
  return normal->stores.count && recognise(c, normal, p, &note) && !reduces_a_reduction(p);
}

static bool join(Compilation *c, Stage *earlier, Stage later) {
  ExprList indices = earlier->stores.items[0].indices;
  Product alone, together;
  if (!earlier->stores.items[0].value->nesting ||
      earlier->stores.count + later.stores.count > MOST_JOINED_STORES ||
      !defines_its_elements(earlier, indices) || !defines_its_elements(&later, indices) ||
      !recognise_statement(c, earlier, &alone) || !forward_results(c, earlier, &later))
    return false;
  Stage joined = {.rows = earlier->rows};
  FOR_EACH (store, earlier->stores) PUSH(c->arena, joined.stores, *store);
  FOR_EACH (store, later.stores) {
    FOR_EACH (other, earlier->stores)
      if (store->target && other->target && store->target->buffer == other->target->buffer)
        return false;
    PUSH(c->arena, joined.stores, *store);
  }
  FOR_EACH (store, joined.stores)
    if (!overwrites_safely(c->arena, &joined, store)) return false;
  if (!recognise_statement(c, &joined, &together) || together.format != alone.format ||
      together.others.count > alone.others.count)
    return false;
  *earlier = joined;
  return true;
}

StageList join_epilogues(Compilation *c, StageList statements) {
  StageList joined = {0};
  FOR_EACH (statement, statements)
    if (!joined.count || !join(c, &joined.items[joined.count - 1], *statement))
      PUSH(c->arena, joined, *statement);
  return joined;
}
