#include "compiler/schedule/rank/team.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/rank/hooks.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>

enum {
  LARGEST_TEAM = 1024,
  SMALL_BLOCK = 128,          // threads, of the teams that share a block
  MOST_COUNTED = 128,         // slots that are sorted by counting
  MOST_DIGIT_BITS = 11,       // more counts would cost more to scan than they save
  HELD_BYTES = 160,           // of keys for each thread; more would leave too few threads resident
  STATIC_SHARED_BYTES = 1024, // that reductions and scans take
  KEPT_BYTES = 128,           // of the first terms, in a thread's registers
  MOST_VARIANTS = 4,
};

// A block that has its multiprocessor to itself cannot load one row while it orders another.
static const double LONE_BLOCK_FACTOR = 1.4;

// The fields of tk::TeamSort's shape.
typedef struct {
  int threads, levels, own_levels; // with no own levels, it sorts by counting
  int lanes, batch, place_bits;
  bool keeps_first, selects, in_pieces, reads_first_ranks, holds_all;
  int digit_bits, held_runs, bytes;
  Cost cost;
} SortTeam;

typedef LIST(SortTeam) Teams;

typedef struct {
  Compilation *c;
  const Sorting *sorting;
  Tier tier;
  int lanes; // that the terms' reads allow
  bool is_term_costly;
  Teams teams; // cheapest first
} Choosing;

static int teams_in_a_block(const SortTeam *team) {
  return team->threads <= WARP ? SMALL_BLOCK / team->threads : 1;
}

static int round_up(int bytes) { return (bytes + VECTOR_BYTES - 1) / VECTOR_BYTES * VECTOR_BYTES; }

static int key_bytes(const Sorting *sorting) { return item_bytes(sorting, 0); }

// The integer lanes run at half rate, so their instructions count twice.
static void count_sort(const Choosing *choosing, const SortTeam *team, double rows, double length,
                       Work *work) {
  int words = item_bytes(choosing->sorting, team->place_bits) / 4;
  double slots = rows * (1 << team->levels), levels = team->levels;
  double step = words == 1 ? 2 : 2.5 * words; // of a network, for one item
  if (team->keeps_first) {
    double sorts = team->threads * ceil(length / team->threads / (1 << team->levels));
    double merges = sorts + team->threads * (bits_for(team->threads) - 1.0);
    work->instructions +=
        slots * step * (sorts * 0.42 * levels * (levels + 1) + merges * (levels + 1.5));
    return;
  }
  if (!team->own_levels) {
    work->instructions += fmax(slots, rows * fmin(team->threads, WARP)) * (1 << team->levels) *
                          (team->selects ? 0.5 : 1) * 2 * (words + 1.5);
    return;
  }
  double views = 1;
  for (int level = team->own_levels + 1; level <= team->levels; level++)
    views += ceil(level / (double)team->own_levels);
  work->instructions +=
      slots * (levels * (levels + 1) / 2 * step + views * (2 + 24.0 / (1 << team->own_levels)));
  work->wavefronts += slots * views * 2 * words / WARP;
}

static Cost estimate(const Choosing *choosing, const SortTeam *team) {
  Compilation *c = choosing->c;
  const Target *target = &c->facts->target;
  const Sorting *sorting = choosing->sorting;
  double rows = tier_rows(c->ir, sorting, choosing->tier);
  double length = tier_length(c->ir, sorting, choosing->tier), terms = length;
  // An unlikely tier is still fitted to its rows.
  double share = rows > 0;
  rows = typical_points(c->ir, sorting->stage.rows);
  int block = team->threads * teams_in_a_block(team);
  int bytes = team->bytes * teams_in_a_block(team) + STATIC_SHARED_BYTES;
  Work work = {.blocks = ceil(rows / teams_in_a_block(team)),
               .threads = block,
               .resident_blocks =
                   (int)smaller(smaller(target->resident_threads, 1536) / block,
                                (target->shared_bytes + STATIC_SHARED_BYTES) / bytes)};
  double pieces =
      team->in_pieces
          ? ceil(fmin(typical_value(c->ir, sorting->width), length) / (1 << team->levels))
          : 1;
  if (team->selects) {
    double passes = pieces * (team->reads_first_ranks ? 2.3 : team->in_pieces ? 7 : 3.5);
    terms += passes * fmax(length - team->held_runs * team->lanes, 0);
    work.instructions +=
        rows * passes * (length * 2.5 * key_bytes(sorting) + team->threads * 150.0);
    work.wavefronts += rows * passes * length / WARP * 2;
  }
  work.instructions += rows * (terms * 12 + team->threads * 60.0);
  count_sort(choosing, team, rows * pieces, length, &work);
  count_hooks(c, sorting, (HookCalls){rows, rows * terms, team->threads, team->lanes}, &work);
  // Terms that it cannot hold come from memory again, once the rows under way outgrow L2.
  double under_way = fmin(work.resident_blocks * target->multiprocessors / work.blocks, 1);
  if (length > 0 && work.memory_bytes * under_way > target->l2_bytes / 2)
    work.memory_bytes *= terms / length;
  work.round_trips = 1 + ceil(terms / team->threads / team->lanes / team->batch) +
                     typical_value(c->ir, sorting->columns) / team->threads / 8;
  Cost cost = cost_of(target, &work);
  if (team->selects && work.resident_blocks == 1 && work.blocks > target->multiprocessors)
    cost.microseconds *= LONE_BLOCK_FACTOR;
  cost.blocks *= share;
  return cost;
}

// A place also tells equal keys apart for counting, and finds the sign of a zero. A team that sorts
// all of a row can find those signs afterward, which pays if the items are then smaller.
static bool needs_places(const Sorting *sorting, const SortTeam *team, int64_t longest) {
  if (sorting->wants_places || (!team->own_levels && !team->keeps_first)) return true;
  return type_is_float(sorting->order.term->type) &&
         (team->selects || team->keeps_first ||
          item_bytes(sorting, bits_for(longest)) == key_bytes(sorting));
}

// Sets what follows from the team's threads and slots, and keeps it if it fits.
static void consider(Choosing *choosing, SortTeam team) {
  const Sorting *sorting = choosing->sorting;
  int64_t longest = larger(choosing->tier.longest, 1);
  int slots = 1 << team.levels, own_terms = power_of_two_for((double)longest / team.threads, 64);
  team.place_bits = needs_places(sorting, &team, longest) ? (int)larger(bits_for(longest), 1) : 0;
  int item = item_bytes(sorting, team.place_bits);
  if (team.threads > LARGEST_TEAM || team.own_levels > (item > 8 ? 3 : 4) ||
      (team.keeps_first && slots * item > KEPT_BYTES))
    return;
  team.lanes = (int)smaller(choosing->lanes, smaller(own_terms, slots));
  int at_once = choosing->is_term_costly ? 4 : 64 / key_bytes(sorting);
  team.batch = (int)larger(smaller(smaller(own_terms, at_once) / team.lanes, 8), 1);
  if (team.keeps_first) team.batch = slots / team.lanes;
  team.bytes = round_up((slots + slots / 16) * item);
  int room =
      (choosing->c->facts->target.shared_bytes - STATIC_SHARED_BYTES) / teams_in_a_block(&team);
  if (team.selects) {
    team.reads_first_ranks =
        plus(choosing->c->ir, sorting->first, sorting->width)->range.high <= team.threads;
    team.digit_bits =
        (int)smaller(bits_for(team.threads) + (team.reads_first_ranks ? 0 : 3), MOST_DIGIT_BITS);
    team.bytes += (4 << team.digit_bits) + 2 * VECTOR_BYTES;
    int run_bytes = team.lanes * key_bytes(sorting);
    int64_t most_runs =
        smaller((int64_t)HELD_BYTES * team.threads, room - team.bytes - VECTOR_BYTES) / run_bytes;
    team.held_runs = (int)larger(smaller(divide_up(longest, team.lanes), most_runs), 1);
    team.holds_all = (int64_t)team.held_runs * team.lanes >= longest;
    team.bytes += round_up(team.held_runs * run_bytes);
  }
  if (team.bytes > room) return;
  team.cost = estimate(choosing, &team);
  PUSH(choosing->c->arena, choosing->teams, team);
  for (SortTeam *at = choosing->teams.items + choosing->teams.count - 1;
       at > choosing->teams.items && at[-1].cost.microseconds > team.cost.microseconds; at--)
    at[0] = at[-1], at[-1] = team;
}

static void consider_sorting_all(Choosing *choosing) {
  int levels = bits_for(choosing->tier.longest);
  if (1LL << levels <= WARP) consider(choosing, (SortTeam){1 << levels, .levels = levels});
  for (int own = 4; own >= 2; own--)
    if (levels >= own + 2 && levels - own <= bits_for(LARGEST_TEAM))
      consider(choosing, (SortTeam){1 << (levels - own), levels, .own_levels = own});
}

// This also sorts all of a row so short that one thread can hold it.
static void consider_keeping_first(Choosing *choosing) {
  const Sorting *sorting = choosing->sorting;
  int64_t longest = choosing->tier.longest;
  int64_t end = smaller(plus(choosing->c->ir, sorting->first, sorting->width)->range.high, longest);
  int levels = bits_for(larger(end, 4));
  if (end > WARP || (choosing->is_term_costly && levels > 3)) return;
  for (int threads = 1; threads <= WARP && (threads == 1 || threads << levels <= longest);
       threads *= 2)
    consider(choosing, (SortTeam){threads, levels, .keeps_first = true});
}

// Spare slots let the selection end a pass sooner.
static void consider_selecting(Choosing *choosing, int64_t ranks, bool in_pieces) {
  int levels = bits_for(larger(ranks <= 256 ? ranks + 12 : ranks, WARP));
  if (levels >= bits_for(choosing->tier.longest)) return;
  for (int threads = WARP; threads <= smaller(LARGEST_TEAM, choosing->tier.longest); threads *= 2) {
    bool counts = 1LL << levels <= smaller(threads, MOST_COUNTED);
    int own = counts ? 0 : (int)larger(levels - bits_for(threads), levels > 9 ? 3 : 2);
    if (own <= 4)
      consider(choosing, (SortTeam){threads, levels, own, .selects = true, .in_pieces = in_pieces});
  }
}

static Teams find_teams(Compilation *c, const Sorting *sorting, Tier tier) {
  Choosing choosing = {c, sorting, tier, term_lanes(c->ir, sorting),
                       .is_term_costly = is_term_costly(c->ir, sorting)};
  consider_sorting_all(&choosing);
  consider_keeping_first(&choosing);
  int64_t ranks = tier.ranks == ONLY_FEW_RANKS ? FEW_RANKS : most_ranks(sorting);
  consider_selecting(&choosing, smaller(ranks, tier.longest), false);
  if (!choosing.teams.count && sorting->is_direct) consider_selecting(&choosing, FEW_RANKS, true);
  return choosing.teams;
}

static Proposal propose(Compilation *c, const Stage *stage, int variant) {
  Tier tier = *(const Tier *)stage->form;
  Sorting sorting;
  read_sorting(c->ir, stage, &sorting);
  Teams teams = find_teams(c, &sorting, tier);
  int count = (int)smaller(teams.count, MOST_VARIANTS);
  SortTeam *team = &teams.items[variant < count ? variant : 0];
  const char *words = arena_printf(c->arena, "%s, %s, %d thread%s to a row, %d terms sorted%s",
                                   team->selects       ? "team selection"
                                   : team->keeps_first ? "top-k in registers"
                                                       : "team sort",
                                   describe_ranks(c->arena, &sorting, tier), team->threads,
                                   team->threads > 1 ? "s" : "", 1 << team->levels,
                                   team->in_pieces ? " at a time" : "");
  Cost cost = team->cost.blocks > 0 ? team->cost : (Cost){0};
  return (Proposal){team, words, count, .cost = cost};
}

static Function lower(Compilation *c, const Stage *stage, const Proposal *proposal) {
  Ir *ir = c->ir;
  const SortTeam *team = proposal->parameters;
  Sorting sorting;
  read_sorting(ir, stage, &sorting);
  SortCall call = {"tk::TeamSort",
                   {.arena = c->arena},
                   *(const Tier *)stage->form,
                   team->lanes,
                   .place_bits = team->place_bits};
  int teams = teams_in_a_block(team);
  shape_int(&call.shape, "threads", team->threads);
  shape_int(&call.shape, "teams", teams);
  shape_int(&call.shape, "team_bytes", team->bytes);
  shape_int(&call.shape, "levels", team->levels);
  shape_int(&call.shape, "own_levels", team->own_levels);
  shape_int(&call.shape, "lanes", team->lanes);
  shape_int(&call.shape, "batch", team->batch);
  shape_bool(&call.shape, "has_whole_runs", known_zeros(sorting.length) >= bits_for(team->lanes));
  shape_bool(&call.shape, "has_whole_steps",
             known_zeros(sorting.length) >= team->levels + bits_for(team->threads));
  shape_bool(&call.shape, "keeps_first", team->keeps_first);
  shape_bool(&call.shape, "selects", team->selects);
  shape_bool(&call.shape, "in_pieces", team->in_pieces);
  shape_bool(&call.shape, "reads_first_ranks", team->reads_first_ranks);
  shape_bool(&call.shape, "holds_all", team->holds_all);
  shape_int(&call.shape, "digit_bits", team->digit_bits);
  shape_int(&call.shape, "held_runs", (int)larger(team->held_runs, 1));
  shape_int(&call.shape, "longest", (int)call.tier.longest);
  const Expr *rows = rows_in_tier(ir, &sorting, call.tier);
  PUSH(c->arena, call.arguments, rows);
  Function function = lower_sort(c, &sorting, call);
  function.blocks = divided_up(ir, rows, teams);
  function.threads = team->threads * teams;
  function.shared_bytes = team->bytes * teams;
  return function;
}

static const Schedule team_schedule = {"rank", .propose = propose, .lower = lower};

bool team_stage(Compilation *c, const Sorting *sorting, Tier tier, Stage *stage) {
  *stage = sorting->stage;
  stage->schedule = &team_schedule;
  stage->form = COPY_ARRAY(c->arena, &tier, 1);
  return find_teams(c, sorting, tier).count > 0;
}
