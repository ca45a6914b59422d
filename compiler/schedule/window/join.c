#include "compiler/schedule/window/join.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/window/slide.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/merge.h"

enum { LONGEST_LACKING_ROW = 32 };

Member member_of(Compilation *c, const Stage *statement) {
  Member member = {.windowing = NO_WINDOW};
  if (statement->schedule || statement->body || !statement->stores.count) return member;
  member.stage = normalise_domain(c->ir, statement);
  if (!member.stage.stores.count) return member;
  member.windowing = windowing_of(c, &member.stage);
  Spread spread;
  if (member.windowing == NO_WINDOW &&
      spread_total(c, COPY_ARRAY(c->arena, &member.stage, 1), &spread)) {
    member.spread = COPY_ARRAY(c->arena, &spread, 1);
    member.stage = spread.terms;
    member.windowing = windowing_of(c, &member.stage);
  }
  return member;
}

// The stage whose stores are the statement's results.
static const Stage *writer_of(const Member *member) {
  return member->spread ? member->spread->statement : &member->stage;
}

static ExprList reads_of(Arena *arena, const Stage *reader, const Stage *writer) {
  ExprList all = stage_reads(arena, reader), reads = {0};
  FOR_EACH (read, all)
    if (stage_writes(writer, (*read)->as.tensor)) PUSH(arena, reads, *read);
  return reads;
}

// Whether only the members need what this one stores.
static bool is_private(Arena *arena, Members members, const Member *member, StageList later) {
  FOR_EACH (other, members)
    if (other != member && share_a_target(writer_of(member), writer_of(other))) return false;
  FOR_EACH (store, writer_of(member)->stores)
    if (!store->target || !is_local_scratch(store->target->buffer) || store->target->previous ||
        store->target->kind != TENSOR_LET)
      return false;
  FOR_EACH (statement, later)
    if (statement->body || share_a_target(writer_of(member), statement) ||
        reads_of(arena, statement, writer_of(member)).count)
      return false;
  return true;
}

// The member with a row for each dimension of its tensors, even those of one element. It has no
// stores unless it defines them whole.
static Stage as_step(Ir *ir, const Member *member) {
  const Store *first = member->stage.stores.items;
  const Tensor *target = first->target;
  ExprList rows = {0};
  Rewrite *with = rewrite_create(ir);
  int placed = 0;
  for (int d = 0; d < target->rank; d++) {
    const Expr *old = first->subscripts[d];
    PUSH(ir->arena, rows, ir_index(ir, d, ir_integer(ir, 0), target->shape[d], old->name));
    bool is_row = list_holds(&member->stage.rows, old) && !with->images[old->as.number] &&
                  index_end(old) == index_extent(ir, rows.items[d]);
    if (!is_row && !is_integer(target->shape[d], 1)) return (Stage){0};
    if (is_row) with->images[old->as.number] = rows.items[d], placed++;
  }
  Stage step = {.rows = rows};
  FOR_EACH (store, member->stage.stores) {
    ExprList subscripts = {(const Expr **)store->subscripts, store->target->rank, 0};
    if (placed < member->stage.rows.count ||
        !are_same_lists(subscripts, (ExprList){(const Expr **)first->subscripts, target->rank, 0}))
      return (Stage){0};
    PUSH(ir->arena, step.stores, store_rewrite(with, store));
    step.stores.items[step.stores.count - 1].indices = rows;
  }
  return step;
}

static const Store *store_of_own_point(const Stage *stage, const Expr *read) {
  FOR_EACH (store, stage->stores) {
    bool is_own = store->mode == STORE_SET && store->target == read->as.tensor;
    for (int d = 0; is_own && d < read->count; d++) is_own = read->args[d] == store->subscripts[d];
    if (is_own) return store;
  }
  return NULL;
}

static const Expr *forward_read(Rewrite *self, const Expr *expr) {
  const Store *store = expr->op == OP_READ ? store_of_own_point(self->context, expr) : NULL;
  if (store) return store->value;
  // Inside a reduction that lacks a row, that row's level may mean another index.
  Levels rows = stage_row_levels(self->context);
  return is_reduction(expr) && (expr->needs & rows) != rows ? expr : NULL;
}

// A stage that lacks one short row of `rows`, as the first point along that row works it out. It
// has no stores if there is no such row, or if the other points might read what it overwrites.
static Stage at_first_point(Ir *ir, const Stage *stage, ExprList rows) {
  int lacking = 0;
  while (lacking < stage->rows.count && lacking < rows.count &&
         index_end(rows.items[lacking]) == index_end(stage->rows.items[lacking]))
    lacking++;
  if (rows.count != stage->rows.count + 1 ||
      !range_within(index_end(rows.items[lacking])->range, 1, LONGEST_LACKING_ROW))
    return (Stage){0};
  Reindexing to = reindexing_start(ir);
  to.indices = rows;
  for (int row = 0; row < stage->rows.count; row++) {
    const Expr *image = to.rewrite->images[row] = rows.items[row + (row >= lacking)];
    if (index_end(image) != index_end(stage->rows.items[row])) return (Stage){0};
  }
  Stage spread = reindexing_apply(&to, stage, rows.count);
  FOR_EACH (store, spread.stores) {
    if (store->mode != STORE_SET || store->target->previous) return (Stage){0};
    store->condition = below(ir, rows.items[lacking], ir_integer(ir, 1));
  }
  return spread;
}

// Adds the stores of `stage` to those of `host`, which it may read at each point's own place.
static bool add_stores(Ir *ir, Stage *host, const Stage *stage) {
  if (!host->stores.count) host->rows = stage->rows;
  if (!are_same_lists(host->rows, stage->rows)) return false;
  Rewrite *forwarding = rewrite_create(ir);
  forwarding->context = host;
  forwarding->before = forward_read;
  Stage forwarded = stage_rewrite(forwarding, stage);
  if (reads_of(ir->arena, &forwarded, host).count || share_a_target(&forwarded, host)) return false;
  FOR_EACH (store, forwarded.stores) PUSH(ir->arena, host->stores, *store);
  return true;
}

static Levels kept_by(const Member *member) {
  Levels kept = 0;
  const Store *store = member->stage.stores.items;
  for (int d = 0; d < store->target->rank; d++) kept |= store->subscripts[d]->uses;
  return kept;
}

static bool shares_a_tensor(Arena *arena, const Stage *a, const Stage *b) {
  ExprList ours = stage_reads(arena, a), theirs = stage_reads(arena, b);
  FOR_EACH (their, theirs) {
    if (stage_writes(a, (*their)->as.tensor)) return true;
    FOR_EACH (our, ours)
      if ((*our)->as.tensor == (*their)->as.tensor && (*our)->uses) return true;
  }
  return false;
}

// Whether one has a window, each has a part in another's data, and all totals keep the same rows.
static bool belong_together(Arena *arena, Members members) {
  bool has_window = false;
  FOR_EACH (member, members) has_window |= member->windowing == HAS_WINDOW;
  if (!has_window) return false;
  FOR_EACH (member, members) {
    if (member->windowing == NO_WINDOW) return false;
    bool is_linked = members.count == 1;
    FOR_EACH (other, members) {
      if (other == member) continue;
      if (member->spread && other->spread && kept_by(member) != kept_by(other)) return false;
      // A total is stored only after the stage.
      if (member->spread && (share_a_target(writer_of(member), writer_of(other)) ||
                             reads_of(arena, writer_of(other), writer_of(member)).count))
        return false;
      is_linked = is_linked || shares_a_tensor(arena, &member->stage, &other->stage) ||
                  shares_a_tensor(arena, &other->stage, &member->stage);
    }
    if (!is_linked) return false;
  }
  return true;
}

typedef enum { UNREAD, READ_IN_PLACE, READ_ELSEWHERE } Reading;

static Reading reading_of(Arena *arena, const Member *member, const Member *end,
                          const bool *is_step) {
  Reading reading = UNREAD;
  for (const Member *reader = member + 1; reader < end; reader++) {
    ExprList reads = reads_of(arena, &reader->stage, &member->stage);
    FOR_EACH (read, reads) {
      if (is_step[reader - member] || !are_same_lists(reader->stage.rows, member->stage.rows) ||
          !store_of_own_point(&member->stage, *read))
        return READ_ELSEWHERE;
      reading = READ_IN_PLACE;
    }
  }
  return reading;
}

// A total's other operands are read after the stage, where a private tensor is no more.
static bool is_read_after(Arena *arena, Members members, const Member *writer) {
  FOR_EACH (member, members) {
    if (!member->spread) continue;
    ExprList roots = stage_roots(arena, member->spread->statement);
    ExprList nodes = walk_all(arena, roots.items, roots.count, outside_reductions, NULL);
    FOR_EACH (node, nodes)
      if ((*node)->op == OP_READ && stage_writes(&writer->stage, (*node)->as.tensor)) return true;
  }
  return false;
}

static void add_step(Compilation *c, StageList *steps, const Stage *statement) {
  Stage *last = steps->count ? &steps->items[steps->count - 1] : NULL;
  if (last && !reads_of(c->arena, statement, last).count && add_stores(c->ir, last, statement))
    return;
  PUSH(c->arena, *steps, (Stage){0});
  add_stores(c->ir, &steps->items[steps->count - 1], statement);
}

bool join_members(Compilation *c, Members members, StageList later, Stage *joined) {
  Arena *arena = c->arena;
  if (!belong_together(arena, members)) return false;
  bool *is_step = NEW_ARRAY(arena, bool, members.count);
  Stage unstored = {0}; // the lets that the last step reads only in place
  for (int i = members.count - 1; i >= 0; i--) {
    const Member *member = &members.items[i];
    Reading reading = reading_of(arena, member, members.items + members.count, is_step + i);
    if (reading == UNREAD) continue;
    bool stays_inside =
        is_private(arena, members, member, later) && !is_read_after(arena, members, member);
    is_step[i] = reading == READ_ELSEWHERE;
    if (is_step[i] && !stays_inside) return false;
    FOR_EACH (store, member->stage.stores)
      if (stays_inside) PUSH(arena, unstored.stores, *store);
  }
  StageList steps = {0};
  Stage all = {0};
  for (int i = 0; i < members.count; i++) {
    Stage own = is_step[i] ? as_step(c->ir, &members.items[i]) : members.items[i].stage;
    if (!is_step[i] && own.rows.count < all.rows.count) own = at_first_point(c->ir, &own, all.rows);
    if (!own.stores.count || (!is_step[i] && !add_stores(c->ir, &all, &own))) return false;
    if (is_step[i]) add_step(c, &steps, &own);
  }
  *joined = (Stage){all.rows, .steps = steps.items, .step_count = steps.count};
  FOR_EACH (store, all.stores)
    if (!stage_writes(&unstored, store->target)) PUSH(arena, joined->stores, *store);
  return true;
}
