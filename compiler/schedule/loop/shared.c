#include "compiler/schedule/loop/shared.h"

#include "compiler/ir/range.h"
#include "compiler/schedule/loop/slices.h"

#include <stdlib.h>

// Lanes that go down a column would all meet in a few banks, if the rows' length were even.
static bool is_read_down_columns(const Team *team, const State *state) {
  int last = state->tensor->rank - 1;
  while (last > 0 && !is_own_dimension(state, last)) last--;
  if (last < 1 || team->is.members == 1 || state->tensor->shape[last]->range.low % 4) return false;
  FOR_EACH (step, team->nest->all) {
    Visits visits = (*step)->pass ? (Visits){0} : team->visits[(*step)->number];
    FOR_EACH (visit, visits) {
      const Expr *node = visit->node;
      if (node->op != OP_READ || node->as.tensor != state->tensor || !visit->dealt ||
          node->args[last]->uses & visit->dealt->uses)
        continue;
      for (int d = 0; d < last; d++)
        if (node->args[d] == visit->dealt ||
            (node->args[d]->op == OP_MODULO && node->args[d]->args[0] == visit->dealt))
          return true;
    }
  }
  return false;
}

// Parts that share a warp should start in different banks.
static int pitch_of(const Team *team, const State *state) {
  int d = 0;
  while (d < state->tensor->rank && !is_own_dimension(state, d)) d++;
  if (d == state->tensor->rank) return 1;
  int count = shared_stride(team, state, d) * (int)state->tensor->shape[d]->range.low;
  return count + (member_stride(team) > 1 && team->is.members > 1 && count % 8 == 0 ? 4 : 0);
}

static Type type_on_chip(const State *state) { return type_info[state->tensor->type].computed; }

bool is_relayed(const Team *team, const State *state) {
  const Nest *nest = team->nest;
  int bytes = own_elements(state) * type_info[state->tensor->type].bytes;
  return nest->fetches && !nest->diverges && team->is.members == 1 && team->is.parts == 1 &&
         home_of(team, state) == IN_REGISTERS && (state->comes_in || state->goes_out) &&
         is_a_record(nest, state) && VECTOR_BYTES % bytes;
}

int relay_pitch(const Team *team, Type type) {
  int pitch = 0;
  FOR_EACH (state, team->nest->states)
    if (type_on_chip(state) == type && is_relayed(team, state))
      pitch = (int)larger(pitch, own_elements(state) | 1);
  return pitch;
}

// A state takes over the array of one whose last step is behind it, if one has its type.
int64_t lay_out_shared(Team *team) {
  const Nest *nest = team->nest;
  SharedPlace *places = team->places = NEW_ARRAY(nest->c->arena, SharedPlace, nest->states.count);
  int *free_after = NEW_ARRAY(nest->c->arena, int, nest->states.count);
  for (int i = 0; i < nest->states.count; i++) {
    const State *state = &nest->states.items[i];
    places[i].owner = state;
    if (team->homes[i] != IN_SHARED) continue;
    places[i].is_padded = is_read_down_columns(team, state);
    int pitch = pitch_of(team, state), best = i;
    for (int j = 0; j < i; j++)
      if (places[j].pitch && type_on_chip(places[j].owner) == type_on_chip(state) &&
          free_after[j] < state->first_step &&
          (best == i || abs(places[j].pitch - pitch) < abs(places[best].pitch - pitch)))
        best = j;
    places[i].owner = &nest->states.items[best];
    places[best].pitch = (int)larger(places[best].pitch, pitch);
    free_after[best] = state->last_step;
  }
  team->relay_bytes = 0;
  for (Type type = 0; nest->fetches && type < TYPE_COUNT; type++)
    team->relay_bytes += relay_pitch(team, type) * team_threads(team) * type_info[type].bytes;
  int64_t bytes = 0;
  for (int i = 0; i < nest->states.count; i++) {
    int64_t count = (int64_t)places[i].pitch * block_parts(team);
    places[i].offset = (int)smaller(bytes, INT32_MAX);
    bytes += VECTOR_BYTES *
             divide_up(count * type_info[type_on_chip(places[i].owner)].bytes, VECTOR_BYTES);
  }
  for (int i = 0; i < nest->states.count; i++)
    places[i].pitch = places[places[i].owner - nest->states.items].pitch;
  return bytes + team->relay_bytes;
}
