// Matrix products on sm_90. Each block stays on its multiprocessor and takes tiles in turn. One
// thread keeps a ring of slots filled through TMA, and warpgroups multiply from it.

// One side's share of a slot: 128 bytes along K of `Side::count` operands, each of `length` rows.
// With `along_rows`, memory runs along those rows and not along K.
template <class Side> struct TmaOperand {
  static constexpr int ROWS = Side().length, COUNT = Side().count;
  static constexpr bool TRANSPOSED = Side().along_rows;
  static constexpr int BYTES = COUNT * 128 * (TRANSPOSED ? (ROWS + 63) / 64 * 64 : ROWS);
};

enum class Teamwork {
  alone,       // one warpgroup takes every tile
  cooperative, // two take half of each tile's rows
  deferring,   // the same, and they send a tile's patches during the next tile's first steps
  ping_pong,   // two take whole tiles in turn, so one's epilogue hides under the other's products
};

// The fields of Shape:
//   Left, Right, Sum              each side as for TmaOperand, and the type of the results
//   Output                        as for Patches
//   slots, teamwork               the length of the ring, and how the warpgroups share tiles
//   cluster_rows, cluster_columns how many blocks share the right operand, or else the left one
//   split_k                       or else how many take one tile, and a part of K each
//   sparse                        whether `steps` is a SparseTiles, and not a number for all tiles
//   rolled_epilogue               whether the epilogue is a loop, to keep the code short
//   subtotal_steps                as for Subtotals
//   segment                       if not 0, `epilogue` is as for for_each_segment
//   scaled_steps                  after these first steps, the sums are multiplied by `scale`
//   partial_columns               with the fields of Promotion: how many a warpgroup sums at a time
//   diagonal_blocks               each such part of the columns takes only its own part of a step
//   waits                         whether it has to wait for an earlier launch
//   left_is_input, right_is_input whether that side may be loaded before then
// The hooks:
//   load_left(batch, row tile, step, address, barrier), and load_right with the column tile
//   epilogue(batch, row tile, column tile, row, column pair, sums[PRODUCTS][2], out[outputs][2])
//   write(batch, row tile, column tile, output, row, column, a patch's address, piece or element)
//   read(batch, row tile, column tile, row, eight columns, piece), whose values follow the sums
// Sibling PRODUCTS share one side. On the right, their operands lie side by side in a slot and are
// multiplied as one. On the left they are multiplied in turn, and their sums lie the same way.
template <class Shape> struct WgmmaProduct {
  using T = typename Shape::Left::Element;
  using U = typename Shape::Right::Element;
  using Sum = typename Shape::Sum;
  using Left = TmaOperand<typename Shape::Left>;
  using Right = TmaOperand<typename Shape::Right>;
  using Output = Patches<typename Shape::Output>;
  static constexpr Teamwork TEAMWORK = Shape().teamwork;
  static constexpr int SLOTS = Shape().slots, SPLIT_K = Shape().split_k;
  static constexpr int DOWN = Shape().cluster_rows, ACROSS = Shape().cluster_columns;
  static constexpr int SUBTOTAL_STEPS = Shape().subtotal_steps, SCALED_STEPS = Shape().scaled_steps;
  static_assert(!SCALED_STEPS || (!SUBTOTAL_STEPS && SPLIT_K == 1),
                "the main loop would stop wrongly");
  static constexpr bool ROLLED = Shape().rolled_epilogue, SPARSE = Shape().sparse;
  static constexpr bool WAITS = Shape().waits, LEFT_EARLY = Shape().left_is_input,
                        RIGHT_EARLY = Shape().right_is_input;
  static constexpr int ROWS = Left::ROWS, COLUMNS = Right::ROWS;
  static constexpr int PRODUCTS = Left::COUNT * Right::COUNT;
  static constexpr int SHARING = DOWN * ACROSS, CLUSTER = SHARING * SPLIT_K;
  static constexpr int WARPGROUPS = TEAMWORK == Teamwork::alone ? 1 : 2;
  static constexpr bool PING_PONG = TEAMWORK == Teamwork::ping_pong,
                        DEFERS = TEAMWORK == Teamwork::deferring;
  static constexpr int SHARERS = PING_PONG ? 1 : WARPGROUPS, SLABS = ROWS / SHARERS / 64;
  static constexpr int SLOT_BYTES = Left::BYTES + Right::BYTES, OUTPUTS = Output::OUTPUTS;
  static constexpr int BARRIERS = SLOTS * SLOT_BYTES + 4 * WARPGROUPS * Output::BYTES;
  static constexpr int PATCH = OUTPUTS || COLUMNS % 64 == 0 ? 64 : COLUMNS & -COLUMNS;
  static constexpr int PATCHES_ACROSS = (COLUMNS + PATCH - 1) / PATCH;
  static constexpr int PATCHES = SLABS * PATCHES_ACROSS;
  static constexpr int SPAN = Shape().promoted_terms * sizeof(T) / 32; // in quarters of a step
  using Sums = Sum[SLABS][PRODUCTS * COLUMNS / 2];
  using Scaling = Promotion<Shape, SLABS, 64, COLUMNS, PRODUCTS>;
  using Order = TileOrder<16 / DOWN>;
  // The last patch of a row may overlap the one before it.
  __device__ static int patch_column(int patch) {
    const int column = patch % PATCHES_ACROSS * PATCH;
    return column + PATCH > COLUMNS ? COLUMNS - PATCH : column;
  }

  __device__ static int patch_row(int patch) { return patch / PATCHES_ACROSS * 64; }
  __device__ static TileIndex own_tile(Order order, int number) {
    const TileIndex tile = order[number];
    return {tile.batch, tile.row * DOWN + int(blockIdx.x % DOWN),
            tile.column * ACROSS + int(blockIdx.x % ACROSS)};
  }

  template <class Tiles, class LoadLeft, class LoadRight>
  __device__ __forceinline__ static void produce_sparse(Order order, Ring<SLOTS> ring, Tiles tiles,
                                                        LoadLeft load_left, LoadRight load_right) {
    TileIndex tile = {};
#pragma unroll 1
    for (int at, steps; tiles.draw(order, tile, at, steps);)
#pragma unroll 1
      for (; steps > 0; steps--, at += Tiles::STRIDE, ring.advance()) {
        const unsigned slot = dynamic_shared() + ring.slot * SLOT_BYTES;
        const Mbarrier full = ring.full(ring.slot);
        ring.wait_until_empty();
        full.arrive_expecting(SLOT_BYTES);
        load_left(tile.batch, tile.row, at, slot, full);
        load_right(tile.batch, tile.column, at, slot + Left::BYTES, full);
      }
  }

  template <class LoadLeft, class LoadRight>
  __device__ __forceinline__ static void produce(Order order, Ring<SLOTS> ring, int first, int end,
                                                 LoadLeft load_left, LoadRight load_right) {
    auto fetch = [&](TileIndex tile, int step, unsigned at, bool left, bool right) {
      const unsigned slot = dynamic_shared() + at * SLOT_BYTES;
      const bool my_turn = (step ^ blockIdx.x) % SHARING == 0; // to fetch for the cluster
      if (left && (ACROSS == 1 || my_turn))
        load_left(tile.batch, tile.row, step, slot, ring.full(at));
      if (right && (DOWN == 1 || my_turn))
        load_right(tile.batch, tile.column, step, slot + Left::BYTES, ring.full(at));
    };
    // An input fills its share of the ring while the launch before this one ends.
    int number = blockIdx.x / CLUSTER, ahead = 0;
    if constexpr (WAITS) {
      if ((LEFT_EARLY || RIGHT_EARLY) && number < order.count()) ahead = min(SLOTS, end - first);
#pragma unroll 1
      for (int at = 0; at < ahead; at++) {
        ring.full(at).arrive_expecting(SLOT_BYTES);
        fetch(own_tile(order, number), first + at, at, LEFT_EARLY, RIGHT_EARLY);
      }
      wait_for_earlier_launch();
#pragma unroll 1
      for (int at = 0; at < ahead; at++, ring.advance())
        fetch(own_tile(order, number), first + at, at, !LEFT_EARLY, !RIGHT_EARLY);
    }
#pragma unroll 1
    for (; number < order.count(); number += gridDim.x / CLUSTER, ahead = 0) {
      const TileIndex tile = own_tile(order, number);
#pragma unroll 1
      for (int step = first + ahead; step < end; step++, ring.advance()) {
        ring.wait_until_empty();
        ring.full(ring.slot).arrive_expecting(SLOT_BYTES);
        fetch(tile, step, ring.slot, true, true);
      }
    }
    // The cluster's other blocks release slots at this block's barriers, so it must outlive that.
#pragma unroll 1
    for (int i = 0; SHARING > 1 && i < SLOTS; i++, ring.advance()) ring.wait_until_empty();
  }

  __device__ static void release(Ring<SLOTS> ring, unsigned slot) {
    const unsigned lane = threadIdx.x % 32;
    if (SHARING == 1 && lane == 0) ring.empty(slot).arrive();
    if (SHARING > 1 && lane < SHARING) ring.empty(slot).arrive_in(lane);
  }

  template <class Sums>
  __device__ __forceinline__ static void multiply(Sums &sums, unsigned slot, int top, bool add) {
    allow_wide_wgmma();
    const auto left = SharedOperand<Left::TRANSPOSED>::at(slot + top * 128);
    const auto right = SharedOperand<Right::TRANSPOSED>::at(slot + Left::BYTES);
    constexpr int WIDTH = Right::COUNT * COLUMNS / Shape().diagonal_blocks,
                  DEPTH = 4 / Shape().diagonal_blocks;
    begin_products();
#pragma unroll
    for (int k = 0; k < 4; k++)
#pragma unroll
      for (int i = 0, first = k / DEPTH * WIDTH; i < SLABS * Left::COUNT; i++) {
        const int slab = i % SLABS, operand = i / SLABS;
        warpgroup_multiply<T, U>(*(Sum(*)[WIDTH / 2])(sums[slab] + (operand * WIDTH + first) / 2),
                                 left.moved((operand * ROWS + slab * 64) * 128).along_k(k),
                                 right.moved(first * 128).along_k(k % DEPTH), add || k % DEPTH);
      }
    commit_products();
  }

  // A step whose sums are promoted, a part of the tile at a time. One warpgroup's additions hide
  // under the other's products. `scaling` is that of the step's first block, and then of the next
  // step's, which `load_next` fetches a block ahead.
  template <class LoadNext, class Release>
  __device__ __forceinline__ static void multiply_and_promote(Sums &sums, unsigned slot, int top,
                                                              Scaling &scaling, LoadNext load_next,
                                                              Release release) {
    allow_wide_wgmma();
    constexpr int WIDTH = Shape().partial_columns, PARTS = PRODUCTS * COLUMNS / WIDTH;
    const auto left = SharedOperand<Left::TRANSPOSED>::at(slot + top * 128);
    const auto right = SharedOperand<Right::TRANSPOSED>::at(slot + Left::BYTES);
#pragma unroll
    for (int first = 0; first < 4; first += SPAN) {
      const Scaling now = scaling;
#pragma unroll
      for (int turn = 0; turn < SLABS * PARTS; turn++) {
        const int slab = turn / PARTS, part = turn % PARTS;
        SumOf<T> partial[WIDTH / 2];
        begin_products();
#pragma unroll
        for (int k = first; k < first + SPAN; k++)
          warpgroup_multiply<T, U>(partial, left.moved(slab * 64 * 128).along_k(k),
                                   right.moved(part * WIDTH * 128).along_k(k), k > first);
        commit_products();
        if (turn == 0) load_next(first / SPAN + 1);
        wait_for_products<0>();
        settle(partial);
        if (first + SPAN == 4 && turn + 1 == SLABS * PARTS) release();
#pragma unroll
        for (int i = 0, at = part * WIDTH / 2; i < WIDTH / 2; i++, at++)
          now.add(sums[slab][at], partial[i], slab, at / (COLUMNS / 2), at % (COLUMNS / 2));
      }
    }
  }

  // Runs the epilogue on one patch, and leaves its 16-bit results in `words`. `row` is the first of
  // this warp's rows in the tile. `words` start as the patch that was read, if there is one.
  template <class Epilogue>
  __device__ __forceinline__ static void patch_epilogue(const Sums &sums, TileIndex tile, int row,
                                                        int patch, unsigned (*words)[16],
                                                        Epilogue epilogue) {
    const int lane = threadIdx.x % 32;
    Sum pairs[PATCH / 4][PRODUCTS + Output::INPUTS][2];
    with_constant<PATCHES>(patch, [&](int chosen) {
#pragma unroll
      for (int i = 0; i < PRODUCTS * PATCH / 2; i++) {
        const int product = i / (PATCH / 2), sum = i % (PATCH / 2);
        const Sum value =
            sums[chosen / PATCHES_ACROSS][(product * COLUMNS + patch_column(chosen)) / 2 + sum];
        // CUDA 13.0 serialises the products if a lone sum goes straight to a 16-bit store.
        pairs[sum / 2][product][sum % 2] = OUTPUTS ? value : value + Sum(0);
      }
    });
#pragma unroll
    for (int i = 0; i < PATCH / 4; i++) {
      float out[OUTPUTS + !OUTPUTS][2];
      if constexpr (Output::INPUTS) {
        pairs[i][PRODUCTS][0] = Output::Element::low(words[0][i]);
        pairs[i][PRODUCTS][1] = Output::Element::high(words[0][i]);
      }
      epilogue(tile.batch, tile.row, tile.column, row + patch_row(patch) + i % 2 * 8 + lane / 4,
               patch_column(patch) / 2 + i / 2 * 4 + lane % 4, pairs[i], out);
#pragma unroll
      for (int o = 0; o < OUTPUTS; o++) words[o][i] = Output::Element::pair(out[o][0], out[o][1]);
    }
  }

  // Under split-K, the cluster's blocks deal out the tile in strips of 8 columns. Each sends the
  // others its sums for their strips, and adds up its own strips in the blocks' order.
  template <class Epilogue>
  __device__ __forceinline__ static void split_k_epilogue(const Sums &sums, TileIndex tile, int row,
                                                          Epilogue epilogue) {
    constexpr int STRIPS = SLABS * COLUMNS / 8, THREADS = 128 * WARPGROUPS;
    const int lane = threadIdx.x % 32, own = blockIdx.x % SPLIT_K;
    auto address = [](int strip, int product, int block) {
      const int slot = (strip / SPLIT_K * PRODUCTS + product) * SPLIT_K + block;
      return dynamic_shared() + BARRIERS + 16 * (SLOTS + slot * THREADS + threadIdx.x - 128);
    };
#pragma unroll
    for (int i = 0; i < STRIPS * PRODUCTS; i++) {
      const int strip = i / PRODUCTS, product = i % PRODUCTS;
      store_shared_in(strip % SPLIT_K, address(strip, product, own),
                      sums[strip * 8 / COLUMNS] + (product * COLUMNS + strip * 8 % COLUMNS) / 2);
    }
    sync_cluster();
#pragma unroll 2
    for (int strip = own; strip < STRIPS; strip += SPLIT_K) {
      Sum pairs[2][PRODUCTS][2] = {}, part[4];
      float out[1][2];
#pragma unroll
      for (int i = 0; i < PRODUCTS * SPLIT_K; i++) {
        load_shared(address(strip, i / SPLIT_K, i % SPLIT_K), part);
#pragma unroll
        for (int j = 0; j < 4; j++) pairs[j / 2][i / SPLIT_K][j % 2] += part[j];
      }
#pragma unroll
      for (int i = 0; i < 2; i++)
        epilogue(tile.batch, tile.row, tile.column,
                 row + strip * 8 / COLUMNS * 64 + i * 8 + lane / 4,
                 strip * 8 % COLUMNS / 2 + lane % 4, pairs[i], out);
    }
  }

  template <class Tiles, class Epilogue, class Scales, class Write, class Read>
  __device__ __forceinline__ static void
  consume(Order order, Ring<SLOTS> ring, int warp, int first, int steps, Tiles tiles,
          Epilogue epilogue, Scales scales, Write write, Read read, float scale) {
    const int warpgroup = warp / 4, top = PING_PONG ? 0 : warpgroup * SLABS * 64,
              row = top + warp % 4 * 16;
    const int stride = gridDim.x / CLUSTER;
    const NamedBarrier<256> my_turn{1 + warpgroup}, next_turn{2 - warpgroup};
    Output patches{dynamic_shared() + SLOTS * SLOT_BYTES + warp * Output::BYTES};
    TileIndex finished = {};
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
    if (PING_PONG && warpgroup == 1) next_turn.arrive();
#pragma unroll 1
    for (int number = blockIdx.x / CLUSTER, owner = 0; SPARSE || number < order.count();
         number += stride, owner ^= 1) {
      TileIndex tile;
      if constexpr (!SPARSE)
        tile = own_tile(order, number);
      else if (!tiles.take(tile, steps))
        break;
      if (PING_PONG && owner != warpgroup) {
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
      Scaling scaling;
      auto load_scales = [&](int step, int block) {
        if constexpr (SPAN > 0) {
          const int blocks = 4 / SPAN, last = (first + steps) * blocks - 1;
          scaling.load(scales, tile, min((first + step) * blocks + block, last), row, 0);
        }
      };
#pragma unroll
      for (int i = 0; SPAN && i < SLABS * PRODUCTS * COLUMNS / 2; i++)
        sums[i % SLABS][i / SLABS] = 0;
      if (steps > 0) load_scales(0, 0);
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
      if (PING_PONG) my_turn.wait();
      Subtotals<SUBTOTAL_STEPS, sizeof sums / 4> subtotals;
#pragma unroll 1
      for (int step = 0;;) {
#pragma unroll 1
        for (const int stop = SCALED_STEPS && !step ? SCALED_STEPS : subtotals.stop(step, steps);
             step < stop; step++, ring.advance()) {
          ring.wait_until_full();
          const unsigned slot = dynamic_shared() + ring.slot * SLOT_BYTES;
          if constexpr (SPARSE)
            tiles.template mask<Left, Right, 128 * WARPGROUPS>(slot, tile, step);
          if constexpr (SPAN > 0) {
            multiply_and_promote(
                sums, slot, top, scaling, [&](int block) { load_scales(step, block); },
                [&] { release(ring, ring.slot); });
          } else {
            multiply(sums, slot, top, step > 0);
            wait_for_products<1>();
            if (step > 0) release(ring, previous);
            previous = ring.slot;
          }
          if constexpr (DEFERS) {
            if (sent < HELD)
              send_held();
            else if (fetched <= PATCHES && step % 2 == 0)
              fetch_next();
          }
        }
        if (!(SUBTOTAL_STEPS || SCALED_STEPS) || step >= steps) break;
        wait_for_products<0>();
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) settle(sums[slab]);
        if constexpr (SUBTOTAL_STEPS) subtotals.take(sums[0], step);
#pragma unroll
        for (int i = 0; SCALED_STEPS && i < int(sizeof sums / 4); i++)
          sums[i % SLABS][i / SLABS] *= scale;
      }
      if (PING_PONG && number + stride < order.count()) next_turn.arrive();
      wait_for_products<0>();
      if (!SPAN && steps > 0) release(ring, previous);
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++) settle(sums[slab]);
#pragma unroll
      for (int i = 0; steps == 0 && i < SLABS * PRODUCTS * COLUMNS / 2; i++)
        sums[i % SLABS][i / SLABS] = 0;
      if constexpr (SUBTOTAL_STEPS) subtotals.give_back(sums[0], steps);
      if constexpr (SPARSE) tiles.redo(sums, tile, row, steps), tiles.finish();
      if constexpr (SPLIT_K > 1) split_k_epilogue(sums, tile, row, epilogue);
      if (SPLIT_K > 1) break;
      if constexpr (DEFERS)
        while (steps < HELD && sent < HELD) send_held();
      if constexpr (Output::INPUTS)
        while (fetched <= PATCHES) fetch_next();
      finished = tile;
      sent = 0;
      if constexpr (Shape().segment) {
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++)
          for_each_segment<Shape, COLUMNS, PRODUCTS>(
              tile, row + 64 * slab, 0, epilogue,
              [&](int product, int i) { return sums[slab][product * COLUMNS / 2 + i]; });
      } else {
#pragma unroll(ROLLED ? 1 : PATCHES)
        for (int patch = 0; patch < PATCHES; patch++) {
          unsigned words[OUTPUTS + !OUTPUTS][16];
          patch_epilogue(sums, tile, row, patch, DEFERS ? &held[patch] : words, epilogue);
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
    }
    if constexpr (DEFERS)
      while (sent < HELD) send_held();
    wait_for_box_stores<0>();
  }

  template <class Steps, class LoadLeft, class LoadRight, class Epilogue, class Scales,
            class Write = int, class Read = int>
  __device__ __forceinline__ static void run(int batches, int row_tiles, int column_tiles,
                                             Steps steps, LoadLeft load_left, LoadRight load_right,
                                             Epilogue epilogue, Scales scales, Write write = 0,
                                             Read read = 0, float scale = 1) {
    const Order order{batches, (row_tiles + DOWN - 1) / DOWN, (column_tiles + ACROSS - 1) / ACROSS};
    const Ring<SLOTS> ring{dynamic_shared() + BARRIERS};
    const int warp = warp_number(), part = blockIdx.x % SPLIT_K;
    int first = 0, end = 0;
    if constexpr (WAITS && SPARSE) wait_for_earlier_launch();
    if constexpr (SPARSE)
      steps.start(ring.barriers + 16 * SLOTS, 128 * WARPGROUPS);
    else
      first = int(steps) * part / SPLIT_K, end = int(steps) * (part + 1) / SPLIT_K;
    if (threadIdx.x == 0) ring.start(1, 4 * SHARERS * SHARING);
    publish_mbarriers<CLUSTER>();
    if (warp < 4) {
      if constexpr (WARPGROUPS == 2) lower_register_limit<40>();
      if (warp == 0 && elect_one()) {
        if constexpr (SPARSE)
          produce_sparse(order, ring, steps, load_left, load_right);
        else
          produce(order, ring, first, end, load_left, load_right);
      }
      if constexpr (SPLIT_K > 1) __syncwarp(), sync_cluster();
    } else {
      if constexpr (WARPGROUPS == 2) raise_register_limit<232>();
      if constexpr (WAITS) wait_for_earlier_launch();
      consume(order, ring, warp - 4, first, end - first, steps, epilogue, scales, write, read,
              scale);
    }
  }
};
