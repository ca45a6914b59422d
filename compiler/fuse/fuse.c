#include "compiler/fuse/fuse.h"

#include "compiler/fuse/domain.h"
#include "compiler/fuse/merge.h"
#include "compiler/fuse/reshape.h"
#include "compiler/fuse/rows.h"
#include "compiler/fuse/totals.h"

// It recurses as deep as reductions nest, which the rules for storing lets keep small.
static void place(Compilation *c, StageList *stages, const Stage *given, Recast *recast,
                  Claim *claim) {
  FOR_EACH (store, given->stores)
    if (store->target) store->target->buffer->is_filled = true;
  Stage statement = normalise_domain(c->ir, given);
  if (!statement.stores.count) return;
  StageList pieces = {0};
  if (recast(c, stages, &statement, &pieces)) {
    FOR_EACH (piece, pieces) {
      if (piece->schedule)
        PUSH(c->arena, *stages, *piece);
      else
        place(c, stages, piece, recast, claim);
    }
    return;
  }
  TensorList made = {0};
  if (claim) claim(c, &statement, &made);
  Stage shaped = statement;
  if (!statement.schedule) {
    statement = unroll_windows(c->ir, &statement);
    statement = separate_groups(c->ir, &statement);
    shaped = choose_rows(c->ir, &statement);
    cut_reductions(c, &shaped, &made);
  }
  FOR_EACH (tensor, made) {
    if ((*tensor)->buffer->is_filled) continue;
    Stage filling = defining_stage(c, *tensor);
    filling.note = (*tensor)->buffer->purpose;
    if (!filling.note)
      filling.note = "its reader would repeat this reduction, or run it in single threads";
    place(c, stages, &filling, recast, claim);
  }
  if (statement.schedule || !merge_backward(c, stages, &statement, &shaped))
    PUSH(c->arena, *stages, shaped);
}

StageList fuse(Compilation *c, StageList statements, Recast *recast, Claim *claim) {
  StageList stages = {0};
  FOR_EACH (statement, statements) place(c, &stages, statement, recast, claim);
  share_column_reductions(c, &stages);
  return stages;
}
