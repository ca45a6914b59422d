// Rows whose lengths come from data. A team is the TEAM neighbouring lanes that take one term's
// features, and a warp deals its teams out to its rows by their terms. How a row is divided depends
// on the lengths alone, so floats repeat.

// A lane's part in one round: it is in team `place` of the `teams` that take one row.
template <int TEAM> struct Share {
  int lane_of_row, place, teams;
  bool has_row;
  __device__ int row() const { return lane_of_row; }
  __device__ int member() const { return place; }
  __device__ int sharers() const { return teams; }
  __device__ bool is_live() const { return has_row; }

  // What the row's own lane holds, or 0 if there is no row.
  template <class T> __device__ T of_row(T value) const {
    value = from_lane(value, lane_of_row);
    return has_row ? value : 0;
  }

  // Combines the values of the row's teams, leaving the result in each.
  template <class T, class Op> __device__ T reduce(T value, Op op) const {
#pragma unroll
    for (int step = 1; step < 32 / TEAM; step *= 2) {
      if (!__any_sync(~0U, step < teams)) break;
      const T later = from_lane(value, threadIdx.x + step * TEAM);
      if (place + step < teams) value = op(value, later);
    }
    return from_lane(value, threadIdx.x - place * TEAM);
  }

  // Replaces a step's terms with their running values, which go on from `carry`. The `lanes` are
  // those whose rows have terms. Such rows take one step each, or one of them has the whole warp.
  template <class T, int SLOTS, int N, class Op>
  __device__ void scan(unsigned lanes, T (&terms)[SLOTS][N], T &carry,
                       typename Same<T>::Type identity, Op op, bool exclusive) const {
    const int first = threadIdx.x % 32 - place * TEAM;
    const auto of_team = [&](T value, int team) {
      return T(__shfl_sync(lanes, +value, first + max(team, 0) * TEAM));
    };
    T before[SLOTS], total = identity;
#pragma unroll
    for (int s = 0; s < SLOTS; s++) {
      before[s] = terms[s][0];
#pragma unroll
      for (int i = 1; i < N; i++) before[s] = op(before[s], terms[s][i]);
    }
    for (int step = 1; __any_sync(lanes, step < teams); step *= 2) {
#pragma unroll
      for (int s = 0; s < SLOTS; s++) {
        const T earlier = of_team(before[s], place - step);
        if (place >= step) before[s] = op(earlier, before[s]);
      }
    }
#pragma unroll
    for (int s = 0; s < SLOTS; s++) {
      const T earlier = of_team(before[s], place - 1), stretch = of_team(before[s], teams - 1);
      before[s] = place ? op(total, earlier) : total;
      total = op(total, stretch);
    }
    scan_own_terms(terms, before, carry, op, exclusive);
    carry = op(carry, total);
  }
};

__device__ inline unsigned lanes_where(bool holds) { return __ballot_sync(~0U, holds); }

// Combines the values of one team, whatever the warp's other lanes are doing.
template <int TEAM, class T, class Op> __device__ T reduce_team(T value, Op op) {
  const unsigned lanes = ((1U << TEAM) - 1) << (threadIdx.x % 32 / TEAM * TEAM);
#pragma unroll
  for (int flip = 1; flip < TEAM; flip *= 2)
    value = op(value, T(__shfl_xor_sync(lanes, +value, flip)));
  return value;
}

__device__ inline unsigned sum_of_lanes(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(~0U, value);
#else
  return reduce_lanes<32>(value, Sum());
#endif
}

// Each lane may bring a row. That gets a team for each SLOTS of its terms, up to the whole warp. A
// round takes as many of the next rows as fit, so the sectors that neighbours share are read once.
template <int TEAM, int SLOTS> struct Deal {
  static constexpr int TEAMS = 32 / TEAM;
  unsigned taken;           // the lanes that bring a row; each of the others gets one idle team
  int first_team, end_team; // of the lane's row, counting through all the rounds
  int rows_done = 0, teams_done = 0;

  template <class Count>
  __device__ Deal(bool has_row, Count terms) : taken(__ballot_sync(~0U, has_row)) {
    const int lane = threadIdx.x % 32;
    const bool is_short = !has_row || terms <= SLOTS;
    const int teams = is_short ? 1 : terms < TEAMS * SLOTS ? (int(terms) - 1) / SLOTS + 1 : TEAMS;
    end_team = TEAMS == 1 ? lane + 1 : teams;
#pragma unroll
    for (int step = 1; step < 32 && TEAMS > 1; step *= 2) {
      const int earlier = from_lane(end_team, lane - step);
      if (lane >= step) end_team += earlier;
    }
    first_team = end_team - teams;
  }

  __device__ bool has_rounds() const { return rows_done < 32 - __clz(taken); }

  __device__ Share<TEAM> next() {
    const int first_row = rows_done, team = threadIdx.x % 32 / TEAM;
    if constexpr (TEAMS == 1) return {rows_done++, 0, 1, bool(taken >> first_row & 1)};
    const bool fits = first_team >= teams_done && end_team <= teams_done + TEAMS;
    const unsigned heads = sum_of_lanes(fits ? 1U << (first_team - teams_done) : 0);
    rows_done += __popc(heads);
    const int used = from_lane(end_team, rows_done - 1) - teams_done;
    teams_done += used;
    const unsigned earlier = heads & ((2U << team) - 1), later = heads - earlier;
    const int head = 31 - __clz(earlier), lane_of_row = first_row + __popc(earlier) - 1;
    if (team >= used) return {0, 0, 1, false};
    return {lane_of_row, team - head, (later ? __ffs(later) - 1 : used) - head,
            bool(taken >> lane_of_row & 1)};
  }
};

// Whether a lane's row is left to later launches. A warp that has much to do keeps less.
template <class Limits, class Count> __device__ bool is_long_row(Count terms) {
  constexpr Limits LIMITS{};
  if (!__any_sync(~0U, terms > LIMITS.LONGEST_IF_BUSY)) return false;
  const int kept = sum_of_lanes(terms > LIMITS.LONGEST ? 0 : terms);
  return terms > (kept > LIMITS.BUSY ? LIMITS.LONGEST_IF_BUSY : LIMITS.LONGEST);
}

// Adds a warp's long rows, and their parts, to the lists of compiler/stage/long_rows.h. The order
// of the lists varies from run to run, but no result depends on it.
template <class Limits, class Row>
__device__ void list_long_rows(bool is_long, bool overflows, long long row, long long low,
                               long long terms, long long *counts, Row *rows, int *spans,
                               long long *parts, long long capacity) {
  constexpr Limits LIMITS{};
  struct {
    long long number, first, low, terms, step;
  } own = {0, 0, low, terms, 0};
  if (is_long) {
    own.step = max((terms - 1) / LIMITS.MOST_PARTS + 1, (long long)LIMITS.PART);
    const long long count = (terms - 1) / own.step + 1;
    own.number = atomicAdd((unsigned long long *)counts, 1ULL);
    own.first = atomicAdd((unsigned long long *)counts + 1, overflows ? capacity + 1 : count);
    rows[own.number] = row;
    if (own.number < capacity) spans[2 * own.number] = own.first, spans[2 * own.number + 1] = count;
  }
  for (unsigned left = __ballot_sync(~0U, is_long); left; left &= left - 1) {
    const auto it = from_lane(own, __ffs(left) - 1);
    for (long long i = threadIdx.x % 32; i * it.step < it.terms && it.first + i < capacity;
         i += 32) {
      long long *part = parts + 3 * (it.first + i);
      part[0] = it.number;
      part[1] = it.low + i * it.step;
      part[2] = min(it.step, it.terms - i * it.step);
    }
  }
}
