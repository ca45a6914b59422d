// Matrix products on sm_90. Each block stays on its multiprocessor and takes tiles in turn. One
// thread keeps a ring of stages filled through the copy engine, and warpgroups multiply from it.

// A stage holds 128 bytes along K of OPERANDS operands, each with LENGTH rows or columns.
template <int LENGTH, int OPERANDS, bool ALONG_ROWS> struct StagedOperand {
  static constexpr int ROWS = LENGTH, COUNT = OPERANDS;
  static constexpr int BYTES = COUNT * 128 * (ALONG_ROWS ? (ROWS + 63) / 64 * 64 : ROWS);
  static constexpr bool TRANSPOSED = ALONG_ROWS;
};

enum class Teamwork {
  alone,     // one warpgroup takes every tile
  halves,    // two take half of each tile's rows
  deferring, // the same, and they send a tile's patches during the next tile's first steps
  turns,     // two take whole tiles in turn, so that one finishes while the other multiplies
};

// The blocks of a cluster. Those DOWN it share their right operand, or those ACROSS their left one,
// or those DEEP take one tile, and a part of K each.
template <int ROWS, int COLUMNS, int PARTS> struct Cluster {
  static constexpr int DOWN = ROWS, ACROSS = COLUMNS, DEEP = PARTS;
};

// The hooks:
//   load_left(batch, row tile, step, place, barrier), and load_right with the column tile
//   finish(batch, row tile, column tile, row, pair of columns, sums[PRODUCTS][2], out[outputs][2])
//   write(batch, row tile, column tile, output, row, column, a patch's place or an element)
//   read(batch, row tile, column tile, row, eight columns, piece), whose values follow the sums
// The right operands of sibling PRODUCTS lie side by side in a stage, and are multiplied as one.
template <class T, class Left, class Right, int STAGES, Teamwork TEAMWORK, class Blocks,
          class Output, bool ROLLED>
struct GroupProduct {
  static constexpr int ROWS = Left::ROWS, COLUMNS = Right::ROWS, PRODUCTS = Right::COUNT;
  static constexpr int DOWN = Blocks::DOWN, ACROSS = Blocks::ACROSS, DEEP = Blocks::DEEP;
  static constexpr int SHARING = DOWN * ACROSS, CLUSTER = SHARING * DEEP;
  static constexpr int GROUPS = TEAMWORK == Teamwork::alone ? 1 : 2;
  static constexpr bool TURNS = TEAMWORK == Teamwork::turns,
                        DEFERS = TEAMWORK == Teamwork::deferring;
  static constexpr int SHARERS = TURNS ? 1 : GROUPS, SLABS = ROWS / SHARERS / 64;
  static constexpr int STAGE_BYTES = Left::BYTES + Right::BYTES, OUTPUTS = Output::OUTPUTS;
  static constexpr int BARRIERS = STAGES * STAGE_BYTES + 4 * GROUPS * Output::BYTES;
  static constexpr int PATCH = OUTPUTS || COLUMNS % 64 == 0 ? 64 : COLUMNS & -COLUMNS;
  static constexpr int PATCHES_ACROSS = (COLUMNS + PATCH - 1) / PATCH;
  static constexpr int PATCHES = SLABS * PATCHES_ACROSS;
  using Sums = float[SLABS][PRODUCTS * COLUMNS / 2];
  using Order = TileOrder<16 / DOWN>;
  // The last patch of a row may overlap the one before it.
  __device__ static int patch_column(int patch) {
    const int column = patch % PATCHES_ACROSS * PATCH;
    return column + PATCH > COLUMNS ? COLUMNS - PATCH : column;
  }

  __device__ static int patch_row(int patch) { return patch / PATCHES_ACROSS * 64; }
  __device__ static TilePlace own_tile(Order order, int number) {
    const TilePlace tile = order[number];
    return {tile.batch, tile.row * DOWN + int(blockIdx.x % DOWN),
            tile.column * ACROSS + int(blockIdx.x % ACROSS)};
  }

  template <class LoadLeft, class LoadRight>
  __device__ __forceinline__ static void produce(Order order, Ring<STAGES> ring, int first, int end,
                                                 LoadLeft load_left, LoadRight load_right) {
#pragma unroll 1
    for (int number = blockIdx.x / CLUSTER; number < order.count(); number += gridDim.x / CLUSTER) {
      const TilePlace tile = own_tile(order, number);
#pragma unroll 1
      for (int step = first; step < end; step++, ring.advance()) {
        const unsigned stage = dynamic_shared() + ring.slot * STAGE_BYTES;
        const Mbarrier full = ring.full(ring.slot);
        const bool my_turn = (step ^ blockIdx.x) % SHARING == 0; // to fetch for the cluster
        ring.wait_until_empty();
        full.arrive_expecting(STAGE_BYTES);
        if (ACROSS == 1 || my_turn) load_left(tile.batch, tile.row, step, stage, full);
        if (DOWN == 1 || my_turn)
          load_right(tile.batch, tile.column, step, stage + Left::BYTES, full);
      }
    }
    // The block must outlive the others' last arrivals at its barriers.
#pragma unroll 1
    for (int i = 0; SHARING > 1 && i < STAGES; i++, ring.advance()) ring.wait_until_empty();
  }

  __device__ static void release(Ring<STAGES> ring, unsigned slot) {
    const unsigned lane = threadIdx.x % 32;
    if (SHARING == 1 && lane == 0) ring.empty(slot).arrive();
    if (SHARING > 1 && lane < SHARING) ring.empty(slot).arrive_in(lane);
  }

  __device__ __forceinline__ static void multiply(Sums &sums, unsigned stage, int top, bool add) {
    allow_wide_groups();
    const auto left = SharedOperand<Left::TRANSPOSED>::at(stage + top * 128);
    const auto right = SharedOperand<Right::TRANSPOSED>::at(stage + Left::BYTES);
    begin_products();
#pragma unroll
    for (int k = 0; k < 4; k++)
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++)
        group_multiply<T>(sums[slab], left.moved(slab * 64 * 128).along_k(k), right.along_k(k),
                          add || k);
    commit_products();
  }

  // `row` is the first of this warp's rows in the tile. `words` start as the input, if there is
  // one.
  template <class Finish>
  __device__ __forceinline__ static void finish_patch(const Sums &sums, TilePlace tile, int row,
                                                      int patch, unsigned (*words)[16],
                                                      Finish finish) {
    const int lane = threadIdx.x % 32;
    float pairs[PATCH / 4][PRODUCTS + Output::INPUTS][2];
    with_constant<PATCHES>(patch, [&](int chosen) {
#pragma unroll
      for (int i = 0; i < PRODUCTS * PATCH / 2; i++) {
        const int product = i / (PATCH / 2), sum = i % (PATCH / 2);
        const float value =
            sums[chosen / PATCHES_ACROSS][(product * COLUMNS + patch_column(chosen)) / 2 + sum];
        // CUDA 13.0 serialises the products if a lone sum goes straight to a 16-bit store.
        pairs[sum / 2][product][sum % 2] = OUTPUTS ? value : value + 0.0f;
      }
    });
#pragma unroll
    for (int i = 0; i < PATCH / 4; i++) {
      float out[OUTPUTS + !OUTPUTS][2];
      if constexpr (Output::INPUTS) {
        pairs[i][PRODUCTS][0] = Output::Element::low(words[0][i]);
        pairs[i][PRODUCTS][1] = Output::Element::high(words[0][i]);
      }
      finish(tile.batch, tile.row, tile.column, row + patch_row(patch) + i % 2 * 8 + lane / 4,
             patch_column(patch) / 2 + i / 2 * 4 + lane % 4, pairs[i], out);
#pragma unroll
      for (int o = 0; o < OUTPUTS; o++) words[o][i] = Output::Element::pair(out[o][0], out[o][1]);
    }
  }

  // The blocks deal out the tile in strips of 8 columns. Each adds up its strips in the blocks'
  // order.
  template <class Finish>
  __device__ __forceinline__ static void finish_together(const Sums &sums, TilePlace tile, int row,
                                                         Finish finish) {
    constexpr int STRIPS = SLABS * COLUMNS / 8, THREADS = 128 * GROUPS;
    const int lane = threadIdx.x % 32, own = blockIdx.x % DEEP;
    auto place = [](int strip, int product, int block) {
      const int slot = (strip / DEEP * PRODUCTS + product) * DEEP + block;
      return dynamic_shared() + BARRIERS + 16 * (STAGES + slot * THREADS + threadIdx.x - 128);
    };
#pragma unroll
    for (int i = 0; i < STRIPS * PRODUCTS; i++) {
      const int strip = i / PRODUCTS, product = i % PRODUCTS;
      store_shared_in(strip % DEEP, place(strip, product, own),
                      sums[strip * 8 / COLUMNS] + (product * COLUMNS + strip * 8 % COLUMNS) / 2);
    }
    sync_cluster();
#pragma unroll 2
    for (int strip = own; strip < STRIPS; strip += DEEP) {
      float pairs[2][PRODUCTS][2] = {}, part[4], out[1][2];
#pragma unroll
      for (int i = 0; i < PRODUCTS * DEEP; i++) {
        load_shared(place(strip, i / DEEP, i % DEEP), part);
#pragma unroll
        for (int j = 0; j < 4; j++) pairs[j / 2][i / DEEP][j % 2] += part[j];
      }
#pragma unroll
      for (int i = 0; i < 2; i++)
        finish(tile.batch, tile.row, tile.column, row + strip * 8 / COLUMNS * 64 + i * 8 + lane / 4,
               strip * 8 % COLUMNS / 2 + lane % 4, pairs[i], out);
    }
  }

  template <class Finish, class Write, class Read>
  __device__ __forceinline__ static void consume(Order order, Ring<STAGES> ring, int warp,
                                                 int steps, Finish finish, Write write, Read read) {
    const int group = warp / 4, top = TURNS ? 0 : group * SLABS * 64, row = top + warp % 4 * 16;
    const int stride = gridDim.x / CLUSTER;
    const NamedBarrier<256> my_turn{1 + group}, next_turn{2 - group};
    Output patches{dynamic_shared() + STAGES * STAGE_BYTES + warp * Output::BYTES};
    TilePlace finished = {};
    auto send = [&](int patch, int part, int output) {
      if constexpr (OUTPUTS > 0)
        patches.send(part, finished, output, row + patch_row(patch), patch_column(patch), write);
    };
    constexpr int PARTS = Output::PARTS, HELD = PATCHES * PARTS;
    unsigned held[DEFERS ? PATCHES : 1][16] = {}, sent = HELD;
    auto send_held = [&] {
      if (sent % PARTS == 0) {
        unsigned words[16];
        with_constant<DEFERS ? PATCHES : 1>(sent / PARTS, [&](int chosen) {
#pragma unroll
          for (int i = 0; i < 16; i++) words[i] = held[chosen][i];
        });
        patches.gather(words);
      }
      send(sent / PARTS, sent % PARTS, 0);
      sent++;
    };
    if (TURNS && group == 1) next_turn.arrive();
#pragma unroll 1
    for (int number = blockIdx.x / CLUSTER, owner = 0; number < order.count();
         number += stride, owner ^= 1) {
      const TilePlace tile = own_tile(order, number);
      if (TURNS && owner != group) {
        ring.skip(steps);
        continue;
      }
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
      Sums sums = {}; // ptxas serialises the products unless the sums are set and settled here
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++) settle(sums[slab]);
#else
      Sums sums;
#endif
      unsigned previous = 0;
      // Once the last tile's patches have left, their registers take this one's input, a patch in
      // every other step.
      int fetched = Output::INPUTS ? 0 : PATCHES + 1;
      auto fetch_next = [&] {
        if constexpr (Output::INPUTS) {
          with_constant<PATCHES>(fetched - 1, [&](int chosen) { patches.receive(held[chosen]); });
          if (fetched < PATCHES)
            patches.fetch(tile, row + patch_row(fetched), patch_column(fetched), read);
          fetched++;
        }
      };
      if (TURNS) my_turn.wait();
#pragma unroll 1
      for (int step = 0; step < steps; step++, ring.advance()) {
        ring.wait_until_full();
        multiply(sums, dynamic_shared() + ring.slot * STAGE_BYTES, top, step > 0);
        wait_for_products<1>();
        if (step > 0) release(ring, previous);
        previous = ring.slot;
        if constexpr (DEFERS) {
          if (sent < HELD)
            send_held();
          else if (fetched <= PATCHES && step % 2 == 0)
            fetch_next();
        }
      }
      if (TURNS && number + stride < order.count()) next_turn.arrive();
      wait_for_products<0>();
      if (steps > 0) release(ring, previous);
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++) settle(sums[slab]);
#pragma unroll
      for (int i = 0; steps == 0 && i < SLABS * PRODUCTS * COLUMNS / 2; i++)
        sums[i % SLABS][i / SLABS] = 0;
      if constexpr (DEEP > 1) finish_together(sums, tile, row, finish);
      if (DEEP > 1) break;
      if constexpr (DEFERS)
        while (steps < HELD && sent < HELD) send_held();
      if constexpr (Output::INPUTS)
        while (fetched <= PATCHES) fetch_next();
      finished = tile;
      sent = 0;
#pragma unroll(ROLLED ? 1 : PATCHES)
      for (int patch = 0; patch < PATCHES; patch++) {
        unsigned words[OUTPUTS + !OUTPUTS][16];
        finish_patch(sums, tile, row, patch, DEFERS ? &held[patch] : words, finish);
        if constexpr (OUTPUTS && !DEFERS) {
#pragma unroll
          for (int output = 0; output < OUTPUTS; output++) {
            patches.gather(words[output]);
#pragma unroll 1
            for (int part = 0; part < PARTS; part++) send(patch, part, output);
          }
        }
      }
    }
    if constexpr (DEFERS)
      while (sent < HELD) send_held();
    wait_for_box_stores<0>();
  }

  template <class LoadLeft, class LoadRight, class Finish, class Write = int, class Read = int>
  __device__ __forceinline__ static void run(int batches, int row_tiles, int column_tiles,
                                             int steps, LoadLeft load_left, LoadRight load_right,
                                             Finish finish, Write write = 0, Read read = 0) {
    const Order order{batches, (row_tiles + DOWN - 1) / DOWN, (column_tiles + ACROSS - 1) / ACROSS};
    const Ring<STAGES> ring{dynamic_shared() + BARRIERS};
    const int warp = warp_number(), part = blockIdx.x % DEEP;
    const int first = steps * part / DEEP, end = steps * (part + 1) / DEEP;
    if (threadIdx.x == 0) ring.start(1, 4 * SHARERS * SHARING);
    publish_mbarriers<CLUSTER>();
    if (warp < 4) {
      if constexpr (GROUPS == 2) lower_register_limit<40>();
      if (warp == 0 && elect_one()) produce(order, ring, first, end, load_left, load_right);
      if constexpr (DEEP > 1) __syncwarp(), sync_cluster();
    } else {
      if constexpr (GROUPS == 2) raise_register_limit<232>();
      consume(order, ring, warp - 4, end - first, finish, write, read);
    }
  }
};
