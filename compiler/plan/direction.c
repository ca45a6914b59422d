#include "compiler/plan/direction.h"

#include "compiler/stage/access.h"

// Less than this share of L2 stays there whole, and pushes little else out.
static const double KEPT_SHARE_OF_L2 = 0.4;

static bool is_streamed(const Compilation *c, double bytes) {
  return bytes > KEPT_SHARE_OF_L2 * c->facts->target.l2_bytes;
}

// Which of two values that meet in an element comes last should not hang on the cache.
static bool may_turn(const Stage *stage) {
  FOR_EACH (store, stage->stores)
    if (store->may_collide) return false;
  return !stage->schedule;
}

void alternate_directions(Compilation *c, PartsList launches) {
  BufferList streamed = {0}; // forward, by the last launch that filled L2
  for (int i = 0; i < launches.count && launches.count > 1; i++) {
    Part *part = &launches.items[i].items[launches.items[i].count - 1];
    if (!part->stage.body && !is_streamed(c, part->proposal.cost.bytes)) continue;
    AccessList accesses = part->stage.body ? (AccessList){0} : find_accesses(c->ir, &part->stage);
    BufferList own = {0};
    bool follows = false;
    FOR_EACH (access, accesses) {
      if (!is_streamed(c, access->bytes)) continue;
      PUSH(c->arena, own, access->tensor->buffer);
      follows |= access->read && holds_buffer(streamed, access->tensor->buffer);
    }
    part->stage.runs_backward = follows && may_turn(&part->stage);
    streamed = part->stage.runs_backward ? (BufferList){0} : own;
  }
}
