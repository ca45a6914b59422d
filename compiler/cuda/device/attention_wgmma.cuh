// Fused attention on sm_90. Each block stays resident and takes tiles of queries in turn. One warp
// fetches through TMA; each other warpgroup owns 64 queries, and weighs one tile of keys while the
// tensor cores multiply the values of the tile before.

// Where a tile of an operand starts. The first coordinate runs along its rows.
template <int RANK> struct MatrixBoxes {
  const TensorMap &map;
  Corner<RANK> corner;
};

template <class... At>
__device__ MatrixBoxes<sizeof...(At)> boxes_at(const TensorMap &map, At... at) {
  return {map, {{int(at)...}}};
}

// One lane's share of a tile of keys that come through a table.
template <int RANK> struct PageBoxes : MatrixBoxes<RANK> {
  bool inside; // a page that a bad gather has led outside its tensor reads as NaNs

  template <int KEYS, int ROWS, unsigned BYTES, int SLOTS>
  __device__ void fetch(Ring<SLOTS> &ring, unsigned buffers) {
    const unsigned lane = threadIdx.x % 32,
                   address = buffers + ring.slot * BYTES + lane * ROWS * 128;
    const bool has_page = lane < KEYS / ROWS;
    ring.wait_until_empty();
    if (has_page && !inside) {
#pragma unroll 1
      for (unsigned at = 0; at < BYTES / KEYS * ROWS; at += 16)
        store_shared(address + at / (ROWS * 128) * KEYS * 128 + at % (ROWS * 128),
                     {~0U, ~0U, ~0U, ~0U});
      publish_shared_writes();
    }
    __syncwarp();
    const unsigned pages = __popc(__ballot_sync(~0U, has_page && inside));
    if (lane == 0) ring.full(ring.slot).arrive_expecting(pages * (BYTES / KEYS * ROWS));
    __syncwarp();
    if (has_page && inside) {
#pragma unroll
      for (unsigned done = 0; done < BYTES; done += KEYS * 128, this->corner.at[0] += 64)
        load_box(address + done, this->map, this->corner, ring.full(ring.slot));
    }
    __syncwarp();
    ring.advance();
  }
};

template <int RANK> __device__ PageBoxes<RANK> page_or_nans(bool inside, MatrixBoxes<RANK> boxes) {
  return {boxes, inside};
}

template <class Shape> struct AttentionBuffers {
  static constexpr int SLOTS = Shape::SLOTS;
  const unsigned queries = dynamic_shared(), keys = queries + Shape::QUERY_BYTES;
  const unsigned values = keys + SLOTS * Shape::KEY_BYTES;
  Ring<1> query_ring = {values + SLOTS * Shape::VALUE_BYTES};
  Ring<SLOTS> key_ring = {query_ring.barriers + 16}, value_ring = {key_ring.barriers + 16 * SLOTS};
  int first_row = 0, row_count = 0; // of the tile in hand, and of its whole batch

  __device__ static int page_start(int key) {
    const int rest = key % Shape().page_rows;
    return key - (rest < 0 ? rest + Shape().page_rows : rest);
  }
  template <class Keys> __device__ KeyRange keys_of_tile(const Keys &range) const {
    KeyRange needed = needed_keys<Shape::ROWS>(range, first_row, row_count);
    if constexpr (Shape::SPARSE) return range.trimmed(first_row, needed);
    if constexpr (Shape().page_rows > 0) needed.first = page_start(needed.first);
    return needed;
  }
  template <class Keys>
  __device__ int tile_before(const Keys &range, KeyRange needed, int start) const {
    if constexpr (Shape::SPARSE) return range.tile_before(first_row, needed, start);
    return start - Shape::KEYS;
  }
};

// The warp that starts the TMA loads. It runs the same generated code as the consumers, and ignores
// every hook but those of the operands.
template <class Shape> struct AttentionProducer : AttentionBuffers<Shape> {
  template <int ROWS, unsigned BYTES, int SLOTS, int RANK>
  __device__ static void fetch(Ring<SLOTS> &ring, unsigned buffers, MatrixBoxes<RANK> from) {
    ring.wait_until_empty();
    if (elect_one()) {
      ring.full(ring.slot).arrive_expecting(BYTES);
#pragma unroll
      for (unsigned done = 0; done < BYTES; done += ROWS * 128, from.corner.at[0] += 64)
        load_box(buffers + ring.slot * BYTES + done, from.map, from.corner, ring.full(ring.slot));
    }
    ring.advance();
  }

  // Past the last key, a table may hold anything, so the last page is fetched again.
  template <unsigned BYTES, int SLOTS, class Source>
  __device__ static void fetch_keys(Ring<SLOTS> &ring, unsigned buffers, const Source &source,
                                    int start, int end) {
    if constexpr (constexpr int PAGE = Shape().page_rows; PAGE > 0)
      source(min(start + int(threadIdx.x % 32) * PAGE, AttentionProducer::page_start(end - 1)))
          .template fetch<Shape::KEYS, PAGE, BYTES>(ring, buffers);
    else
      fetch<Shape::KEYS, BYTES>(ring, buffers, source(start));
  }

  template <class Keys, class Q, class K, class V, class... Hooks>
  __device__ void accumulate(const Keys &keys, const Q &q, const K &k, const V &v, Hooks...) {
    constexpr int KEYS = Shape::KEYS;
    const KeyRange needed = this->keys_of_tile(keys);
    if (needed.first == needed.end) return;
    fetch<Shape::ROWS, Shape::QUERY_BYTES>(this->query_ring, this->queries, q(this->first_row));
    int start = needed.first + (needed.tiles(KEYS) - 1) * KEYS;
    fetch_keys<Shape::KEY_BYTES>(this->key_ring, this->keys, k, start, needed.end);
#pragma unroll 1
    while (start >= needed.first) {
      const int next = this->tile_before(keys, needed, start);
      if (start > needed.first)
        fetch_keys<Shape::KEY_BYTES>(this->key_ring, this->keys, k, next, needed.end);
      if constexpr (is_hook<V>)
        fetch_keys<Shape::VALUE_BYTES>(this->value_ring, this->values, v, start, needed.end);
      start = next;
    }
  }
  template <class Write> __device__ void write(const Write &) const {}
};

// A warpgroup that multiplies and weighs 64 queries.
template <class Shape> struct AttentionConsumer : AttentionBuffers<Shape> {
  static constexpr bool HOLDS_QUERIES = Shape().holds_queries, CLEARS = Shape().clears_values;
  using T = typename Shape::T;
  static constexpr int KEYS = Shape::KEYS, WARPGROUPS = Shape::ROWS / 64;
  const int warp = warp_number() - 4, warpgroup = warp / 4;
  AttentionRows<Shape> rows;
  HeldOperand held[HOLDS_QUERIES ? Shape::FEATURE_STEPS : 1];

  // Ping-pong: the warpgroups start their products in turn, so one weighs while another multiplies.
  __device__ void wait_for_turn() const { NamedBarrier<256>{1 + warpgroup}.wait(); }
  __device__ void pass_turn() const {
    NamedBarrier<256>{warpgroup == WARPGROUPS - 1 ? 1 : 2 + warpgroup}.arrive();
  }

  template <int SLOTS> __device__ static void release(Ring<SLOTS> &ring) {
    if (threadIdx.x % 32 == 0) ring.empty(ring.slot).arrive();
    ring.advance();
  }

  __device__ void hold_queries() {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int step = 0; step < Shape::FEATURE_STEPS; step++)
      load_matrices(held[step].words,
                    this->queries + step / 4 * Shape::ROWS * 128 +
                        swizzled(16 * warp + lane % 16, step % 4 * 2 + lane / 16));
  }

  __device__ void start_dots(typename Shape::Scores &s) const {
    const auto q = SharedOperand<false>::at(this->queries + warpgroup * 64 * 128);
    const auto k = SharedOperand<false>::at(this->keys + this->key_ring.slot * Shape::KEY_BYTES);
    begin_products();
#pragma unroll
    for (int step = 0; step < Shape::FEATURE_STEPS; step++) {
#pragma unroll
      for (int key_step = step % Shape::PIECE_STEPS; key_step < Shape::key_steps(step);
           key_step += Shape::PIECE_STEPS) {
        const auto right = k.moved(key_step / 4 * KEYS * 128).along_k(key_step % 4);
        if constexpr (HOLDS_QUERIES)
          warpgroup_multiply<T>(s, held[step], right, step + key_step > 0);
        else
          warpgroup_multiply<T>(s, q.moved(step / 4 * Shape::ROWS * 128).along_k(step % 4), right,
                                step + key_step > 0);
      }
    }
    commit_products();
  }

  // Zeroes the values from `key` on. Each warpgroup does all of that, so that it waits for no
  // other.
  __device__ void clear_values_from(int key) const {
    const unsigned address = this->values + this->value_ring.slot * Shape::VALUE_BYTES;
    this->value_ring.wait_until_full();
#pragma unroll 1
    for (int at = key * 128 + threadIdx.x % 128 * 16; at < KEYS * 128; at += 128 * 16) {
#pragma unroll
      for (unsigned box = 0; box < Shape::VALUE_BYTES; box += KEYS * 128)
        store_shared(address + box + at, {0, 0, 0, 0});
    }
    publish_shared_writes();
    __syncwarp();
    NamedBarrier<128>{1 + WARPGROUPS + warpgroup}.wait();
  }

  __device__ void start_product(const typename Shape::Weights &weights) {
    const unsigned address = this->values + this->value_ring.slot * Shape::VALUE_BYTES;
    const auto v = SharedOperand<true>::at(address, KEYS * 128);
    this->value_ring.wait_until_full();
    settle(rows.product);
    begin_products();
#pragma unroll
    for (int i = 0; i < Shape::PIECES * KEYS / 16; i++)
      warpgroup_multiply<T>(rows.product, weights[i % Shape::PIECES][i / Shape::PIECES],
                            v.along_k(i / Shape::PIECES), true);
    commit_products();
  }

  __device__ void wait_for_product() {
    wait_for_products<0>();
    settle(rows.product);
    release(this->value_ring);
  }

  // Keys go from last to first, since the nearest to a query tend to hold its maximum.
  template <class Keys, class Q, class K, class V, class Exponent, class... Hooks>
  __device__ void accumulate(const Keys &keys, const Q &, const K &, const V &,
                             const Exponent &exponent, const Hooks &...hooks) {
    const KeyRange needed = this->keys_of_tile(keys);
    if (needed.first == needed.end)
      return rows.start(keys, this->first_row + 16 * warp, this->row_count);
    int start = needed.first + (needed.tiles(KEYS) - 1) * KEYS;
    typename Shape::Scores s;
    typename Shape::Weights weights;
    this->query_ring.wait_until_full();
    if constexpr (HOLDS_QUERIES) hold_queries();
    this->key_ring.wait_until_full();
    start_dots(s);
    rows.start(keys, this->first_row + 16 * warp, this->row_count);
    wait_for_products<0>();
    settle(s);
    release(this->key_ring);
    if constexpr (HOLDS_QUERIES) release(this->query_ring);
    rows.template weigh<true>(s, start, keys, exponent, hooks...);
    if constexpr (is_hook<V>) rows.round_weights(weights, s);
    if (CLEARS && needed.end - start < KEYS) clear_values_from(needed.end - start);
    if (start > needed.first) this->key_ring.wait_until_full();
#pragma unroll 1
    while (start > needed.first) {
      start = this->tile_before(keys, needed, start);
      wait_for_turn();
      start_dots(s);
      if constexpr (is_hook<V>) start_product(weights);
      pass_turn();
      wait_for_products<is_hook<V>>();
      settle(s);
      release(this->key_ring);
      const bool shrinks = rows.template weigh<false>(s, start, keys, exponent, hooks...);
      settle(s);
      // This branch also keeps the assembler from waiting for the product before the exponentials.
      if (start > needed.first) this->key_ring.wait_until_full();
      if constexpr (is_hook<V>) {
        wait_for_product();
        rows.round_weights(weights, s);
        if (shrinks) rows.shrink_products();
      }
    }
    if constexpr (!HOLDS_QUERIES) release(this->query_ring);
    if constexpr (is_hook<V>) start_product(weights);
    rows.join_lanes(exponent);
    if constexpr (is_hook<V>) wait_for_product();
    if constexpr (is_hook<Exponent>) rows.shrink_products();
  }
  template <class Write> __device__ void write(const Write &write) const { write(rows); }
};

// With PAIRED, a block takes the i-th tiles from both ends together, which evens out a causal mask.
template <int ROWS, bool PAIRED, class Role, class Work>
__device__ void take_query_tiles(Role &role, int batches, int row_count, const Work &work) {
  const unsigned tiles = (row_count + ROWS - 1) / ROWS, turns = PAIRED ? (tiles + 1) / 2 : tiles;
  role.row_count = row_count;
#pragma unroll 1
  for (unsigned item = 2 * blockIdx.x; item < 2 * batches * turns;) {
    const unsigned batch = item / 2 / turns, near = item / 2 % turns, far = tiles - 1 - near;
    role.first_row = (item % 2 ? near : far) * ROWS;
    work(role, int(batch));
    item = PAIRED && item % 2 == 0 && near != far ? item + 1 : (item / 2 + gridDim.x) * 2;
  }
}

// Calls work(tile, batch) for each tile of queries that falls to this block. The shape's other
// fields:
//   page_rows       if keys are consecutive only in runs of so many, which each lane fetches one of
//   pairs_tiles     as for take_query_tiles
//   holds_queries   in registers, which frees their buffer early and spares reads of shared memory
//   clears_values   for values that go on past the last key, as in a cache that is not yet full
template <class Given, class Work>
__device__ void wgmma_attention(int batches, int row_count, const Work &work) {
  using Shape = AttentionShape<Given>;
  constexpr bool PAIRED = Given().pairs_tiles;
  constexpr int WARPGROUPS = Shape::ROWS / 64;
  if (threadIdx.x == 0) {
    const AttentionBuffers<Shape> buffers{};
    buffers.query_ring.start(1, 4 * WARPGROUPS);
    buffers.key_ring.start(1, 4 * WARPGROUPS);
    buffers.value_ring.start(1, 4 * WARPGROUPS);
  }
  publish_mbarriers();
  const int warp = warp_number();
  if (warp < 4) {
    lower_register_limit<WARPGROUPS == 2 ? 24 : 32>();
    AttentionProducer<Shape> producer;
    if (warp == 0) take_query_tiles<Shape::ROWS, PAIRED>(producer, batches, row_count, work);
  } else {
    raise_register_limit<WARPGROUPS == 2 ? 240 : WARPGROUPS == 3 ? 160 : 112>();
    // Without the shuffle the assembler may work out each lane's own addresses of the buffers.
    AttentionConsumer<Shape> warpgroup = {{__shfl_sync(~0U, dynamic_shared(), 0)}};
    if (warpgroup.warpgroup == WARPGROUPS - 1) warpgroup.pass_turn();
    take_query_tiles<Shape::ROWS, PAIRED>(warpgroup, batches, row_count, work);
    if (warpgroup.warpgroup == 0) warpgroup.wait_for_turn();
  }
}
