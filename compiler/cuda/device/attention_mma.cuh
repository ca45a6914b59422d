// Fused attention from sm_80 on, with one block for each tile of queries. Operands are copied row
// by row from wherever their hooks point, so keys may come through a page table. With a single warp
// and a deep ring of buffers, this is also the skeleton for decoding.

// From the shared memory of any block of the cluster.
__device__ inline void load_shared_in(unsigned block, unsigned address, float (&four)[4]) {
  asm volatile("{ .reg .b32 far; mapa.shared::cluster.u32 far, %4, %5;"
               "ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [far]; }"
               : "=f"(four[0]), "=f"(four[1]), "=f"(four[2]), "=f"(four[3])
               : "r"(address), "r"(block)
               : "memory");
}

// Starts to copy the rows from `first` on, with zeros from `end` on. Eight lanes take a row. Rows
// may be EVENLY spaced, up to where their tensor ends.
template <int WARPS, int ROWS, int WIDTH, bool EVENLY = false, class Source>
__device__ void copy_rows(unsigned buffer, const Source &source, int first, int end) {
  using Row = decltype(source(0));
  constexpr int AT_ONCE = 4 * WARPS, TURNS = ROWS / AT_ONCE;
  constexpr int SIZE = sizeof(*source(0)), BYTES = WIDTH * SIZE;
  const int thread = threadIdx.x % (32 * WARPS), row = thread / 8, piece = thread % 8;
  auto copy_row = [&](int turn, Row start, bool exists) {
#pragma unroll
    for (int box = 0; box < (BYTES + 127) / 128; box++) {
      const int at = 128 * box + 16 * piece, bytes = min(max(BYTES - at, 0), 16);
      if (at >= (WIDTH + 15) / 16 * 16 * SIZE) continue;
      copy_async(buffer + box * ROWS * 128 + swizzled(row + turn * AT_ONCE, piece),
                 start + at / SIZE, exists ? bytes : 0);
    }
  };
  if (EVENLY && first + ROWS <= end && source(first) && source(first + ROWS - 1)) {
    const Row start = source(first + row);
    const auto stride = source(first + row + 1) - start;
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) copy_row(turn, start + turn * AT_ONCE * stride, true);
    return;
  }
  // A row's address may take a look-up in a page table. So each of the eight lanes finds the
  // address for a different turn, and they exchange them.
  Row found[(TURNS + 7) / 8];
#pragma unroll
  for (int turn = 0; turn < TURNS; turn += 8) {
    const int at = first + row + (turn + piece) % TURNS * AT_ONCE;
    found[turn / 8] = row_if(at < end, source(min(at, end - 1)));
  }
#pragma unroll
  for (int turn = 0; turn < TURNS; turn++) {
    const Row start = (Row)__shfl_sync(~0U, (unsigned long long)found[turn / 8], turn % 8, 8);
    copy_row(turn, start, start != nullptr);
  }
}

template <class Keys, class Tables, class Scales>
constexpr bool has_extra<KeysAhead<Keys, Tables, Scales>> = has_extra<Keys>;

// The shape's other fields:
//   warps, teams    of a team, and of a block
//   blocks          of a cluster, whose teams all take turns
//   prefetches      L2 gets the first keys while the end of their range is still on its way
//   spaces_evenly   as for copy_rows, of the keys and the values
// A block is one team of `Shape::warps`, or `teams` single warps that take its tiles of keys in
// turn.
template <class Shape> struct MmaAttention {
  static constexpr int WARPS = Shape().warps, TEAMS = Shape().teams, BLOCKS = Shape().blocks;
  using T = typename Shape::T;
  static constexpr int KEYS = Shape::KEYS, SLOTS = Shape::SLOTS, SLABS = Shape::ROWS / WARPS / 16;
  static constexpr bool BYTE_KEYS = sizeof(typename Shape::Key) == 1;
  static constexpr bool BYTE_VALUES = sizeof(typename Shape::Value) == 1;
  static constexpr unsigned TEAM_BYTES =
      Shape::QUERY_BYTES + SLOTS * (Shape::KEY_BYTES + Shape::VALUE_BYTES);
  const int team = TEAMS > 1 ? warp_number() : 0, thread = threadIdx.x % (32 * WARPS);
  const unsigned queries = dynamic_shared() + team * TEAM_BYTES,
                 keys = queries + Shape::QUERY_BYTES;
  const unsigned values = keys + SLOTS * Shape::KEY_BYTES;
  const int lane = thread % 32, own_row = thread / 32 * SLABS * 16;
  const int block = blockIdx.x % BLOCKS, turn = block * TEAMS + team;
  int first_row, row_count;
  AttentionRows<Shape> slabs[SLABS];

  // Afterwards the oldest copy is there for all to read, and the buffer before it is free.
  __device__ static void wait_for_oldest_copy() {
    wait_for_copies<2 * SLOTS - 2>();
    if constexpr (WARPS > 1)
      __syncthreads();
    else
      __syncwarp();
  }

  template <class K>
  __device__ void find_dots(typename Shape::Scores (&s)[SLABS], unsigned buffer, const K &source,
                            int start, int end) const {
    [[maybe_unused]] const Widener<T, typename Shape::Key, KEYS, false, K> widener(source, start,
                                                                                   end);
#pragma unroll
    for (int step = 0; step < Shape::FEATURE_STEPS; step++) {
      unsigned q[SLABS][4], k[4];
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++)
        load_matrices(q[slab], queries + step / 4 * Shape::ROWS * 128 +
                                   (own_row + 16 * slab) * 128 +
                                   swizzled(lane % 16, step % 4 * 2 + lane / 16));
#pragma unroll
      for (int key_step = step % Shape::PIECE_STEPS; key_step < Shape::key_steps(step);
           key_step += Shape::PIECE_STEPS) {
        [[maybe_unused]] WidePairs pairs[4];
#pragma unroll
        for (int key = 0; key < KEYS; key += 16) {
          if constexpr (BYTE_KEYS) {
            if (key % 32 == 0) widener.load(pairs, buffer, key, key_step);
            const WidePairs *own = pairs + key % 32 / 8;
            k[0] = own[0].even, k[1] = own[0].odd, k[2] = own[1].even, k[3] = own[1].odd;
          } else {
            load_matrices(k,
                          buffer + (key_step / 4 * KEYS + key) * 128 +
                              swizzled(lane / 16 * 8 + lane % 8, key_step % 4 * 2 + lane / 8 % 2));
          }
#pragma unroll
          for (int slab = 0; slab < SLABS; slab++) {
            warp_multiply<T>(s[slab] + key / 2, q[slab], k[0], k[1]);
            warp_multiply<T>(s[slab] + key / 2 + 4, q[slab], k[2], k[3]);
          }
        }
      }
    }
  }

  // For 16 keys from `key` on, and 16 columns.
  __device__ void multiply_values(const typename Shape::Weights (&weights)[SLABS], int key,
                                  int step, const unsigned (&v)[4]) {
#pragma unroll
    for (int i = 0; i < SLABS * Shape::PIECES; i++) {
      const HeldOperand &left = weights[i % SLABS][i / SLABS][key / 16];
      warp_multiply<T>(slabs[i % SLABS].product + 8 * step, left.words, v[0], v[1]);
      warp_multiply<T>(slabs[i % SLABS].product + 8 * step + 4, left.words, v[2], v[3]);
    }
  }

  template <class V>
  __device__ void add_product(const typename Shape::Weights (&weights)[SLABS], unsigned buffer,
                              const V &source, int start, int end) {
    [[maybe_unused]] const Widener<T, typename Shape::Value, KEYS, true, V> widener(source, start,
                                                                                    end);
#pragma unroll
    for (int key = 0; key < KEYS; key += BYTE_VALUES ? 32 : 16) {
#pragma unroll
      for (int step = 0; step < Shape::COLUMN_STEPS; step++) {
        if constexpr (BYTE_VALUES) {
          WidePairs v[4];
          widener.load(v, buffer, key, step);
          multiply_values(weights, key, step, {v[0].even, v[1].even, v[0].odd, v[1].odd});
          multiply_values(weights, key + 16, step, {v[2].even, v[3].even, v[2].odd, v[3].odd});
        } else {
          unsigned v[4];
          load_matrices<true>(v, buffer + (step / 4 * KEYS + key) * 128 +
                                     swizzled(lane % 16, step % 4 * 2 + lane / 16));
          multiply_values(weights, key, step, v);
        }
      }
    }
  }

  static constexpr int PIECES = AttentionRows<Shape>::SUMS / 4;

  // A lane that has a row leaves all that it holds in its team's buffers.
  __device__ void leave_rows() const {
    const AttentionRows<Shape> &rows = slabs[0];
    auto leave = [&](int piece, float a, float b, float c, float d) {
      store_shared(queries + 16 * lane + 512 * piece, {__float_as_uint(a), __float_as_uint(b),
                                                       __float_as_uint(c), __float_as_uint(d)});
    };
    __syncwarp();
    if (!rows.exists(0)) return;
    leave(PIECES, rows.top[0], rows.top[1], rows.total[0], rows.total[1]);
#pragma unroll
    for (int i = 0; i < 4 * PIECES; i += 4)
      leave(i / 4, rows.product[i], rows.product[i + 1], rows.product[i + 2], rows.product[i + 3]);
  }

  // Takes in the rows that the other teams of the block have left or, ACROSS the cluster, the first
  // team of each other block.
  template <bool ACROSS, class Exponent> __device__ void take_rows(const Exponent &exponent) {
    constexpr int COUNT = ACROSS ? BLOCKS : TEAMS;
    AttentionRows<Shape> &rows = slabs[0];
    float four[4], base[2];
    auto load = [&](int other, int piece) {
      const unsigned address = queries + 16 * lane + 512 * piece;
      if constexpr (ACROSS)
        load_shared_in(other, address, four);
      else
        load_shared(address + other * TEAM_BYTES, four);
    };
    if (!rows.exists(0)) return;
    if constexpr (is_hook<Exponent>) {
      float top[2] = {rows.top[0], rows.top[1]};
#pragma unroll
      for (int other = 1; other < COUNT; other++) {
        load(other, PIECES);
        top[0] = max(top[0], four[0]), top[1] = max(top[1], four[1]);
      }
#pragma unroll
      for (int r = 0; r < 2; r++) {
        base[r] = finite_or_zero(top[r]);
        rows.shrink[r] = fast_exp2((rows.top[r] - base[r]) * exponent.rate);
        rows.top[r] = top[r], rows.total[r] *= rows.shrink[r];
      }
      rows.shrink_products();
    }
#pragma unroll 1
    for (int other = 1; other < COUNT; other++) {
      float shrink[2] = {1, 1};
      load(other, PIECES);
#pragma unroll
      for (int r = 0; r < 2; r++) {
        if constexpr (is_hook<Exponent>) shrink[r] = fast_exp2((four[r] - base[r]) * exponent.rate);
        rows.total[r] = fmaf(four[2 + r], shrink[r], rows.total[r]);
      }
#pragma unroll
      for (int i = 0; i < 4 * PIECES; i++) {
        if (i % 4 == 0) load(other, i / 4);
        rows.product[i] = fmaf(four[i % 4], shrink[rows.side(i)], rows.product[i]);
      }
    }
  }

  template <class Exponent> __device__ void join_teams(const Exponent &exponent) {
    static_assert(512 * (1 + PIECES) <= TEAM_BYTES, "the rows do not fit");
    if (team) leave_rows();
    __syncthreads();
    if (!team) take_rows<false>(exponent);
  }

  // No block ends before the first has read what it left.
  template <class Exponent> __device__ void join_blocks(const Exponent &exponent) {
    static_assert(512 * (1 + PIECES) <= TEAM_BYTES, "the rows do not fit");
    if (block && !team) leave_rows();
    sync_cluster();
    if (!turn) take_rows<true>(exponent);
    sync_cluster();
  }

  // One of the team's first tile, if the keys start at 0 and go on that far.
  template <int WIDTH, class Source> __device__ void prefetch_row(const Source &source) const {
    if constexpr (is_hook<Source>) {
      const auto *row = source(turn * KEYS + lane % KEYS);
#pragma unroll
      for (int at = 0; at < WIDTH; at += 128 / sizeof *row)
        if (row) prefetch(row + at);
    }
  }

  // Copies alternate between keys and values, and each starts as soon as its buffer is free.
  template <class Keys, class Q, class K, class V, class Exponent, class... Hooks>
  __device__ void accumulate(const Keys &range, const Q &q, const K &k, const V &v,
                             const Exponent &exponent, const Hooks &...hooks) {
    if constexpr (Shape().prefetches)
      prefetch_row<Shape::KEY_FEATURES>(k), prefetch_row<Shape::COLUMNS>(v);
    KeyRange needed = needed_keys<Shape::ROWS>(range, first_row, row_count);
    if constexpr (Shape::SPARSE) needed = range.trimmed(first_row, needed);
    int tiles = (needed.tiles(KEYS) + BLOCKS * TEAMS - 1 - turn) / (BLOCKS * TEAMS);
    // Where the last tile started whose keys were copied, whose values were, and that was weighed.
    int copied_keys = needed.first + tiles * KEYS, copied_values = copied_keys, start = copied_keys;
    if constexpr (Shape::SPARSE) tiles = range.occupied_tiles(first_row, needed);
    // Decoding walks the keys forwards, and teams take turns, so that memory sees one stream. Other
    // shapes walk backwards, where a row tends to meet its maximum sooner.
    auto start_of = [&](int tile, int &last) {
      if constexpr (Shape::SPARSE) return last = range.tile_before(first_row, needed, last);
      return needed.first + (WARPS == 1 ? tile * BLOCKS * TEAMS + turn : tiles - 1 - tile) * KEYS;
    };
    auto key_buffer = [&](unsigned tile) { return keys + tile % SLOTS * Shape::KEY_BYTES; };
    auto value_buffer = [&](unsigned tile) { return values + tile % SLOTS * Shape::VALUE_BYTES; };
    // Each is for the tile that lies `lead` beyond number `tile`.
    auto offer_tables = [&](int tile, int lead) {
      if constexpr (is_ahead<Keys>) range.tables.offer(lead, start_of(tile + lead, start));
    };
    auto fetch_tables = [&](int tile, int lead) {
      if constexpr (is_ahead<Keys>)
        range.tables.fetch(lead, start_of(tile + lead, start), needed.end);
    };
    auto fetch_scales = [&](int tile, int lead) {
      offer_tables(tile, lead);
      if constexpr (is_ahead<Keys>)
        range.scales.fetch(lead, start_of(tile + lead, start), needed.end);
    };
    auto copy_keys = [&](int tile) {
      if (tile < tiles)
        copy_rows<WARPS, KEYS, Shape::KEY_FEATURES, Shape().spaces_evenly>(
            key_buffer(tile), k, start_of(tile, copied_keys), needed.end);
      commit_copies();
    };
    auto copy_values = [&](int tile) {
      if constexpr (is_hook<V>)
        if (tile < tiles)
          copy_rows<WARPS, KEYS, Shape::COLUMNS, Shape().spaces_evenly>(
              value_buffer(tile), v, start_of(tile, copied_values), needed.end);
      commit_copies();
    };
    if (is_ahead<Keys> && tiles) {
#pragma unroll
      for (int lead = 0; lead <= SLOTS; lead++) fetch_tables(0, lead);
      fetch_scales(0, 0);
    }
    if (tiles) copy_rows<WARPS, Shape::ROWS, Shape::FEATURES>(queries, q, first_row, row_count);
#pragma unroll(is_ahead <Keys> ? SLOTS : 1)
    for (int tile = 0; tile < SLOTS; tile++) {
      offer_tables(0, tile);
      copy_keys(tile);
      if (tile < SLOTS - 1) copy_values(tile);
    }
    if constexpr (is_ahead<Keys>) range.tables.withdraw();
#pragma unroll
    for (int slab = 0; slab < SLABS; slab++)
      slabs[slab].start(range, first_row + own_row + 16 * slab, row_count);
    // Two slabs leave no register to spare, so they share one range, and the loop counts down.
    if constexpr (SLABS == 2)
      slabs[0].unmasked =
          slabs[1].unmasked = {max(slabs[0].unmasked.first, slabs[1].unmasked.first),
                               min(slabs[0].unmasked.end, slabs[1].unmasked.end)};
    if constexpr (BYTE_KEYS) {
      wait_for_oldest_copy();
      reorder_queries<Shape::ROWS, Shape::FEATURE_STEPS, 32 * WARPS>(queries);
    }
#pragma unroll 1
    for (int left = tiles; left > 0; left--) {
      const int tile = tiles - left;
      start = start_of(tile, start);
      typename Shape::Scores s[SLABS] = {};
      typename Shape::Weights weights[SLABS];
      fetch_tables(tile, SLOTS + 1), fetch_scales(tile, 1);
      wait_for_oldest_copy();
      offer_tables(tile, SLOTS - 1);
      copy_values(tile + SLOTS - 1);
      offer_tables(tile, 0);
      if constexpr (has_extra<Keys>) { // a bounds check
#pragma unroll
        for (int key = 0; key < KEYS; key += 32 * WARPS)
          range.extra(min(start + key + thread, needed.end - 1));
      }
      if constexpr (is_ahead<Keys>) range.scales.offer(0, start);
      find_dots(s, key_buffer(tile), k, start, needed.end);
      wait_for_oldest_copy();
      offer_tables(tile, SLOTS);
      copy_keys(tile + SLOTS);
      offer_tables(tile, 0);
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++) {
        if (slabs[slab].template weigh<false>(s[slab], start, range, exponent, hooks...))
          slabs[slab].shrink_products();
        slabs[slab].round_weights(weights[slab], s[slab]);
      }
      if constexpr (is_hook<V>) add_product(weights, value_buffer(tile), v, start, needed.end);
      if constexpr (is_ahead<Keys>) range.tables.advance(), range.scales.advance();
    }
#pragma unroll
    for (int slab = 0; slab < SLABS; slab++) {
      if constexpr (BYTE_VALUES) reorder_products(slabs[slab].product);
      slabs[slab].join_lanes(exponent);
      if constexpr (is_hook<Exponent>) slabs[slab].shrink_products();
    }
    if constexpr (TEAMS > 1) join_teams(exponent);
    if constexpr (BLOCKS > 1) join_blocks(exponent);
    __syncwarp();
  }

  template <class Write> __device__ void write(const Write &write) const {
    if (turn) return;
#pragma unroll
    for (int slab = 0; slab < SLABS; slab++) write(slabs[slab]);
  }
};

// Calls work(tile, batch) once. The last queries go first, since a causal mask leaves them most
// keys.
template <class Given, class Work> __device__ void mma_attention(int row_count, const Work &work) {
  using Shape = AttentionShape<Given>;
  const unsigned tiles = (row_count + Shape::ROWS - 1) / Shape::ROWS,
                 item = blockIdx.x / Given().blocks;
  MmaAttention<Shape> tile;
  tile.first_row = (tiles - 1 - item % tiles) * Shape::ROWS, tile.row_count = row_count;
  work(tile, int(item / tiles));
}
