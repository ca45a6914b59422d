// Made by tkc. It needs no header. Compile it with -std=c++17 --fmad=false.

namespace tk {

// Rounds to nearest even. `low` takes the low 16 bits.
__device__ inline unsigned bf16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
#else
  auto rounded = [](float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return rounded(low) | rounded(high) << 16;
#endif
}

struct bf16 {
  unsigned short bits;
  bf16() = default;
  __device__ explicit bf16(float value) : bits(pair(value, 0)) {}
  __device__ explicit operator float() const { return low(bits); }
  __device__ static unsigned pair(float low, float high) { return bf16_pair(low, high); }
  __device__ static float low(unsigned pair) { return __uint_as_float(pair << 16); }
  __device__ static float high(unsigned pair) { return __uint_as_float(pair & 0xffff0000); }
};

template <class T> __device__ T min(T a, T b) { return a < b ? a : b; }

// NaN wins.
__device__ inline float float_min(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fminf(a, b);
#endif
}

__device__ inline float min(float a, float b) { return float_min(a, b); }

__device__ inline double min(double a, double b) { return a != a || b != b ? a + b : fmin(a, b); }

__device__ inline void prefetch(const void *at) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

__device__ inline unsigned shared_address(const void *pointer) {
  return (unsigned)__cvta_generic_to_shared(pointer);
}

// The start of the block's dynamic shared memory.
__device__ inline unsigned dynamic_shared() {
  extern __shared__ __align__(1024) char tk_dynamic_shared[];
  return shared_address(tk_dynamic_shared);
}

// Unlike threadIdx.x / 32, the assembler knows this to be the same in all lanes.
__device__ inline int warp_number() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// True in one lane of a converged warp, whose copies then need no loop over the lanes.
__device__ inline bool elect_one() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// A whole warpgroup gives up registers, or waits to get more.
template <int COUNT> __device__ inline void lower_register_limit() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> __device__ inline void raise_register_limit() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// One of the block's barriers 1 to 15, which opens once THREADS have arrived or are waiting.
template <int THREADS> struct NamedBarrier {
  int number;
  __device__ void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(THREADS) : "memory");
  }
  __device__ void wait() const {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(THREADS) : "memory");
  }
};

// Eight bytes of shared memory. A phase ends when all arrivals and all expected bytes have come.
struct Mbarrier {
  unsigned address;
  __device__ void start(unsigned arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  // At the barrier with this address in another block of the cluster.
  __device__ void arrive_in(unsigned block) const {
    asm volatile("{ .reg .b32 far; mapa.shared::cluster.u32 far, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [far]; }" ::"r"(address),
                 "r"(block)
                 : "memory");
  }
  __device__ void arrive_expecting(unsigned bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  // Until the phase with this parity has ended. The one before the first counts as ended.
  __device__ void wait(unsigned parity) const {
    asm volatile(
        "{ .reg .pred ended; retry: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
        "@!ended bra retry; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// Every thread calls this after the barriers are started and before any is used.
template <int CLUSTER = 1> __device__ inline void publish_mbarriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
  if constexpr (CLUSTER > 1)
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Every thread of the cluster meets here, and then sees what the others have written.
__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// One role's place in a ring of SLOTS buffers. Each has a barrier that says it is full and one that
// says it is empty, 16 bytes a slot from `barriers` on.
template <int SLOTS> struct Ring {
  unsigned barriers, slot = 0, parity = 0;
  __device__ Mbarrier full(unsigned at) const { return {barriers + 16 * at}; }
  __device__ Mbarrier empty(unsigned at) const { return {barriers + 16 * at + 8}; }
  __device__ void start(unsigned writers, unsigned readers) const {
    for (int at = 0; at < SLOTS; at++) full(at).start(writers), empty(at).start(readers);
  }
  __device__ void wait_until_full() const { full(slot).wait(parity); }
  __device__ void wait_until_empty() const { empty(slot).wait(parity ^ 1); }
  __device__ void advance() {
    if (++slot == SLOTS) slot = 0, parity ^= 1;
  }
  __device__ void skip(unsigned slots) {
    slot += slots;
    parity ^= slot / SLOTS & 1;
    slot %= SLOTS;
  }
};

struct alignas(128) TensorMap {
  unsigned long long opaque[16];
};

// The coordinates of a box's first element, from the innermost dimension out.
template <int RANK> struct Corner { int at[5]; };

__device__ inline void prefetch_map(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

template <class... Maps> __device__ inline void prefetch_maps(const Maps &...maps) {
  if (threadIdx.x == 32) (prefetch_map(maps), ...);
}

template <class... At> __device__ inline Corner<sizeof...(At)> corner(At... at) {
  return {{int(at)...}};
}

// Copies a box to `place`, and counts its bytes at `barrier`. With a CLUSTER, it does both in every
// block of that. What is read only ONCE is the first to leave the L2 cache.
template <int CLUSTER = 1, bool ONCE = false, int RANK>
__device__ inline void load_box(unsigned place, const TensorMap &map, Corner<RANK> corner,
                                Mbarrier barrier) {
  constexpr unsigned long long EVICT_FIRST = 0x12f0000000000000;
#define TK_COPY(rank, corner_operands, option, operand)                                            \
  asm volatile(                                                                                    \
      "cp.async.bulk.tensor." #rank "d.shared::cluster.global.mbarrier::complete_tx::bytes" option \
      " [%5], [%6, {" corner_operands "}], [%7]" operand ";" ::"r"(corner.at[0]),                  \
      "r"(corner.at[1]), "r"(corner.at[2]), "r"(corner.at[3]), "r"(corner.at[4]), "r"(place),      \
      "l"(&map), "r"(barrier.address), "h"((unsigned short)((1 << CLUSTER) - 1)), "l"(EVICT_FIRST) \
      : "memory")
#define TK_LOAD(rank, corner_operands)                                                             \
  if constexpr (RANK == rank && CLUSTER == 1 && !ONCE) TK_COPY(rank, corner_operands, "", "");     \
  if constexpr (RANK == rank && CLUSTER == 1 && ONCE)                                              \
    TK_COPY(rank, corner_operands, ".L2::cache_hint", ", %9");                                     \
  if constexpr (RANK == rank && CLUSTER > 1)                                                       \
  TK_COPY(rank, corner_operands, ".multicast::cluster", ", %8")
  TK_LOAD(1, "%0");
  TK_LOAD(2, "%0, %1");
  TK_LOAD(3, "%0, %1, %2");
  TK_LOAD(4, "%0, %1, %2, %3");
  TK_LOAD(5, "%0, %1, %2, %3, %4");
#undef TK_LOAD
#undef TK_COPY
}

// Lets the copy engine and the tensor cores see what this thread has written to shared memory.
__device__ inline void publish_shared_writes() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Starts to copy a box out of `place`.
template <int RANK>
__device__ inline void store_box(const TensorMap &map, Corner<RANK> corner, unsigned place) {
#define TK_STORE(rank, corner_operands)                                                            \
  if constexpr (RANK == rank)                                                                      \
  asm volatile("cp.async.bulk.tensor." #rank "d.global.shared::cta.bulk_group"                     \
               " [%6, {" corner_operands                                                           \
               "}], [%5]; cp.async.bulk.commit_group;" ::"r"(corner.at[0]),                        \
               "r"(corner.at[1]), "r"(corner.at[2]), "r"(corner.at[3]), "r"(corner.at[4]),         \
               "r"(place), "l"(&map)                                                               \
               : "memory")
  TK_STORE(1, "%0");
  TK_STORE(2, "%0, %1");
  TK_STORE(3, "%0, %1, %2");
  TK_STORE(4, "%0, %1, %2, %3");
  TK_STORE(5, "%0, %1, %2, %3, %4");
#undef TK_STORE
}

// Until all but the last PENDING of this thread's stores have read their shared memory.
template <int PENDING> __device__ inline void wait_for_box_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Into the shared memory of any block of the cluster.
__device__ inline void store_shared_in(unsigned block, unsigned place, const float *four) {
  asm volatile("{ .reg .b32 far; mapa.shared::cluster.u32 far, %0, %1;"
               "st.shared::cluster.v4.f32 [far], {%2, %3, %4, %5}; }" ::"r"(place),
               "r"(block), "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3])
               : "memory");
}

__device__ inline void load_shared(unsigned place, float (&four)[4]) {
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(four[0]), "=f"(four[1]), "=f"(four[2]), "=f"(four[3])
               : "r"(place)
               : "memory");
}

__device__ inline unsigned load_shared_half(unsigned place) {
  unsigned bits;
  asm volatile("ld.shared.u16 %0, [%1];" : "=r"(bits) : "r"(place) : "memory");
  return bits;
}

template <class T> constexpr bool is_bf16 = false;
template <> constexpr bool is_bf16<bf16> = true;

// Tiles have rows of 128 bytes and start at multiples of 1024. This is where a row keeps its
// 16-byte piece number `piece`, so that a column's pieces lie in different banks.
__device__ inline unsigned swizzled(int row, int piece) {
  return row * 128 + (piece ^ row % 8) * 16;
}

__device__ inline void store_matrices(unsigned place, const unsigned (&words)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(place),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

// An operand of group_multiply in swizzled tiles. A row of a tile holds 64 elements along K or, if
// TRANSPOSED, along the other axis; the tile of its next 64 is then `tile_bytes` further on.
template <bool TRANSPOSED> struct SharedOperand {
  unsigned long long descriptor;
  __device__ static SharedOperand at(unsigned place, unsigned tile_bytes = 64 * 128) {
    const unsigned long long eight_rows = 1024 >> 4, swizzle = 1;
    return {(place & 0x3ffff) >> 4 | tile_bytes >> 4 << 16 | eight_rows << 32 | swizzle << 62};
  }
  __device__ SharedOperand moved(unsigned bytes) const { return {descriptor + (bytes >> 4)}; }
  // The operand 16 * `steps` further along K.
  __device__ SharedOperand along_k(int steps) const {
    return moved(steps * (TRANSPOSED ? 2048 : 32));
  }
};

// A left operand of group_multiply in registers.
struct HeldOperand {
  unsigned words[4];
};

template <class A> constexpr bool is_transposed = false;
template <> constexpr bool is_transposed<SharedOperand<true>> = true;

// Four warps start sums = a * b + (add ? sums : 0), for 64 x 16 by 16 x 2 * COUNT; of floats, with
// 8 terms as TF32. The instruction names every register, so the macros list them for each width.
template <class T, int COUNT, class A, bool B_TRANSPOSED>
__device__ inline void group_multiply(float (&sums)[COUNT], const A &a,
                                      SharedOperand<B_TRANSPOSED> b, bool add) {
  static_assert(COUNT == 4 || (COUNT % 8 == 0 && COUNT <= 128), "no instruction has this width");
#define TK_D8(X)
#define TK_D16(X) TK_D8(X) X(4, 5, 6, 7)
#define TK_D32(X) TK_D16(X) X(8, 9, 10, 11) X(12, 13, 14, 15)
#define TK_D48(X) TK_D32(X) X(16, 17, 18, 19) X(20, 21, 22, 23)
#define TK_D64(X) TK_D48(X) X(24, 25, 26, 27) X(28, 29, 30, 31)
#define TK_D80(X) TK_D64(X) X(32, 33, 34, 35) X(36, 37, 38, 39)
#define TK_D96(X) TK_D80(X) X(40, 41, 42, 43) X(44, 45, 46, 47)
#define TK_D112(X) TK_D96(X) X(48, 49, 50, 51) X(52, 53, 54, 55)
#define TK_D128(X) TK_D112(X) X(56, 57, 58, 59) X(60, 61, 62, 63)
#define TK_D144(X) TK_D128(X) X(64, 65, 66, 67) X(68, 69, 70, 71)
#define TK_D160(X) TK_D144(X) X(72, 73, 74, 75) X(76, 77, 78, 79)
#define TK_D176(X) TK_D160(X) X(80, 81, 82, 83) X(84, 85, 86, 87)
#define TK_D192(X) TK_D176(X) X(88, 89, 90, 91) X(92, 93, 94, 95)
#define TK_D208(X) TK_D192(X) X(96, 97, 98, 99) X(100, 101, 102, 103)
#define TK_D224(X) TK_D208(X) X(104, 105, 106, 107) X(108, 109, 110, 111)
#define TK_D240(X) TK_D224(X) X(112, 113, 114, 115) X(116, 117, 118, 119)
#define TK_D256(X) TK_D240(X) X(120, 121, 122, 123) X(124, 125, 126, 127)
#define TK_NAMES(i, j, k, l) ", %" #i ", %" #j ", %" #k ", %" #l
#define TK_SUMS(i, j, k, l) , "+f"(sums[i]), "+f"(sums[j]), "+f"(sums[k]), "+f"(sums[l])
#define TK_START(n, type, add_operand, operands, ...)                                              \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #add_operand ", 0;"                          \
               "wgmma.mma_async.sync.aligned.m64n" #n type                                         \
               " {%0, %1, %2, %3" TK_D##n(TK_NAMES) "}, " operands "; }"                           \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])TK_D##n(TK_SUMS)        \
               : "r"((int)add), "l"(b.descriptor), "n"((int)B_TRANSPOSED), __VA_ARGS__)
#define TK_TYPED(n, type, add, B, BT, A0, A1, A2, A3)                                              \
  if constexpr (sizeof(A) == sizeof(HeldOperand))                                                  \
    TK_START(n, type, add, "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B ", add, 1, 1, %" #BT,  \
             "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]));                  \
  else                                                                                             \
    TK_START(n, type, add, "%" #A0 ", %" #B ", add, 1, 1, %" #A1 ", %" #BT, "l"(a.descriptor),     \
             "n"((int)is_transposed<A>));
#define TK_WIDTH(n, ADD, B, BT, A0, ...)                                                           \
  if constexpr (2 * COUNT == n && sizeof(T) == 4) {                                                \
    TK_START(n, "k8.f32.tf32.tf32", ADD, "%" #A0 ", %" #B ", add, 1, 1", "l"(a.descriptor));       \
  } else if constexpr (2 * COUNT == n && is_bf16<T>) {                                             \
    TK_TYPED(n, "k16.f32.bf16.bf16", ADD, B, BT, A0, __VA_ARGS__)                                  \
  } else if constexpr (2 * COUNT == n) {                                                           \
    TK_TYPED(n, "k16.f32.f16.f16", ADD, B, BT, A0, __VA_ARGS__)                                    \
  }
  TK_WIDTH(8, 4, 5, 6, 7, 8, 9, 10)
  TK_WIDTH(16, 8, 9, 10, 11, 12, 13, 14)
  TK_WIDTH(32, 16, 17, 18, 19, 20, 21, 22)
  TK_WIDTH(48, 24, 25, 26, 27, 28, 29, 30)
  TK_WIDTH(64, 32, 33, 34, 35, 36, 37, 38)
  TK_WIDTH(80, 40, 41, 42, 43, 44, 45, 46)
  TK_WIDTH(96, 48, 49, 50, 51, 52, 53, 54)
  TK_WIDTH(112, 56, 57, 58, 59, 60, 61, 62)
  TK_WIDTH(128, 64, 65, 66, 67, 68, 69, 70)
  TK_WIDTH(144, 72, 73, 74, 75, 76, 77, 78)
  TK_WIDTH(160, 80, 81, 82, 83, 84, 85, 86)
  TK_WIDTH(176, 88, 89, 90, 91, 92, 93, 94)
  TK_WIDTH(192, 96, 97, 98, 99, 100, 101, 102)
  TK_WIDTH(208, 104, 105, 106, 107, 108, 109, 110)
  TK_WIDTH(224, 112, 113, 114, 115, 116, 117, 118)
  TK_WIDTH(240, 120, 121, 122, 123, 124, 125, 126)
  TK_WIDTH(256, 128, 129, 130, 131, 132, 133, 134)
}

// Comes before a batch of group_multiply whose sums or held operands other instructions have
// touched.
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Until all but the last PENDING committed batches are done.
template <int PENDING> __device__ inline void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of `sums` across the wait that this follows.
template <int COUNT> __device__ inline void settle(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

// Hooks name the types of their arrays, since NVRTC refuses a lambda with an `auto` parameter.
template <class T, int COUNT> using Lanes = T[COUNT];

struct TilePlace {
  int batch, row, column; // the last two count tiles
};

// Tiles are numbered down bands of BAND rows, so that those at work together share their operands
// in the L2 cache.
template <int BAND> struct TileOrder {
  int batches, rows, columns;
  __device__ int count() const { return batches * rows * columns; }
  __device__ TilePlace operator[](unsigned number) const {
    const unsigned in_batch = number % (rows * columns), top = in_batch / (BAND * columns) * BAND;
    const unsigned in_band = in_batch - top * columns, height = min(BAND, int(rows - top));
    return {int(number / (rows * columns)), int(top + in_band % height), int(in_band / height)};
  }
};

// Calls `use` with a `chosen` that is known when it is compiled, so that it can index registers.
template <int COUNT, class Use> __device__ __forceinline__ void with_constant(int chosen, Use use) {
#pragma unroll
  for (int i = 0; i < COUNT; i++)
    if (i == chosen) use(i);
}

// A stage holds 128 bytes along K of OPERANDS operands, each with LENGTH rows or columns.
template <int LENGTH, int OPERANDS, bool ALONG_ROWS> struct StagedOperand {
  static constexpr int ROWS = LENGTH, COUNT = OPERANDS;
  static constexpr int BYTES = COUNT * 128 * (ALONG_ROWS ? (ROWS + 63) / 64 * 64 : ROWS);
  static constexpr bool TRANSPOSED = ALONG_ROWS;
};

// How 16-bit results leave. A warp gathers a patch of 16 x 64 in shared memory; if BOXED, the copy
// engine takes it from there, and otherwise the lanes write it a row at a time.
template <class T, int COUNT, bool BOXED> struct Patches {
  static constexpr int OUTPUTS = COUNT, BYTES = COUNT ? 2 * 2048 : 0;
  using Element = T;
  unsigned buffers, used = 0;
  template <class Write>
  __device__ __forceinline__ void send(const unsigned (&words)[16], TilePlace tile, int output,
                                       int top, int first, Write write) {
    const int lane = threadIdx.x % 32;
    const unsigned buffer = buffers + used++ % 2 * 2048;
    if constexpr (BOXED) wait_for_box_stores<1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; i++)
      store_matrices(buffer + swizzled(lane % 16, 2 * i + lane / 16),
                     {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]});
    if constexpr (BOXED) publish_shared_writes();
    __syncwarp();
    if constexpr (BOXED) {
      if (elect_one()) write(tile.batch, tile.row, tile.column, output, top, first, buffer);
    } else {
#pragma unroll 8
      for (int i = 0; i < 32; i++) {
        const int row = i / 2, column = i % 2 * 32 + lane;
        write(tile.batch, tile.row, tile.column, output, top + row, first + column,
              T::low(load_shared_half(buffer + swizzled(row, column / 8) + lane % 8 * 2)));
      }
    }
  }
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
  // `row` is the first of this warp's rows in the tile.
  template <class Finish>
  __device__ __forceinline__ static void finish_patch(const Sums &sums, TilePlace tile, int row,
                                                      int patch, unsigned (*words)[16],
                                                      Finish finish) {
    const int lane = threadIdx.x % 32;
    float pairs[PATCH / 4][PRODUCTS][2];
    with_constant<PATCHES>(patch, [&](int chosen) {
#pragma unroll
      for (int i = 0; i < PRODUCTS * PATCH / 2; i++) {
        const int product = i / (PATCH / 2), sum = i % (PATCH / 2);
        pairs[sum / 2][product][sum % 2] =
            sums[chosen / PATCHES_ACROSS][(product * COLUMNS + patch_column(chosen)) / 2 + sum];
      }
    });
#pragma unroll
    for (int i = 0; i < PATCH / 4; i++) {
      float out[OUTPUTS + !OUTPUTS][2];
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
  template <class Finish, class Write>
  __device__ __forceinline__ static void consume(Order order, Ring<STAGES> ring, int warp,
                                                 int steps, Finish finish, Write write) {
    const int group = warp / 4, top = TURNS ? 0 : group * SLABS * 64, row = top + warp % 4 * 16;
    const int stride = gridDim.x / CLUSTER;
    const NamedBarrier<256> my_turn{1 + group}, next_turn{2 - group};
    Output patches{dynamic_shared() + STAGES * STAGE_BYTES + warp * Output::BYTES};
    TilePlace finished = {};
    auto send = [&](int patch, int output, const unsigned(&words)[16]) {
      if constexpr (OUTPUTS > 0)
        patches.send(words, finished, output, row + patch_row(patch), patch_column(patch), write);
    };
    unsigned held[DEFERS ? PATCHES : 1][16] = {};
    int sent = PATCHES;
    auto send_held = [&] {
      unsigned words[16];
      with_constant<DEFERS ? PATCHES : 1>(sent, [&](int chosen) {
#pragma unroll
        for (int i = 0; i < 16; i++) words[i] = held[chosen][i];
      });
      send(sent++, 0, words);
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
      Sums sums;
      unsigned previous = 0;
      if (TURNS) my_turn.wait();
#pragma unroll 1
      for (int step = 0; step < steps; step++, ring.advance()) {
        ring.wait_until_full();
        multiply(sums, dynamic_shared() + ring.slot * STAGE_BYTES, top, step > 0);
        wait_for_products<1>();
        if (step > 0) release(ring, previous);
        previous = ring.slot;
        if constexpr (DEFERS)
          if (sent < PATCHES) send_held();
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
        while (steps < PATCHES && sent < PATCHES) send_held();
      finished = tile;
      sent = 0;
#pragma unroll(ROLLED ? 1 : PATCHES)
      for (int patch = 0; patch < PATCHES; patch++) {
        unsigned words[OUTPUTS + !OUTPUTS][16];
        finish_patch(sums, tile, row, patch, DEFERS ? &held[patch] : words, finish);
        if constexpr (OUTPUTS && !DEFERS)
#pragma unroll
          for (int output = 0; output < OUTPUTS; output++) send(patch, output, words[output]);
      }
    }
    if constexpr (DEFERS)
      while (sent < PATCHES) send_held();
    wait_for_box_stores<0>();
  }
  template <class LoadLeft, class LoadRight, class Finish, class Write = int>
  __device__ __forceinline__ static void run(int batches, int row_tiles, int column_tiles,
                                             int steps, LoadLeft load_left, LoadRight load_right,
                                             Finish finish, Write write = 0) {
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
      consume(order, ring, warp - 4, end - first, finish, write);
    }
  }
};

} // namespace tk

// matmul: product by wgmma, tiles of 128 x 256, 4 stages, stores deferred, 'b' shared by 2 blocks.
// Launch 132 blocks of 384 threads, with 229440 bytes of dynamic shared memory. It needs sm_90a.
extern "C" __global__ void __launch_bounds__(384, 1) __cluster_dims__(2) tk_matmul_k0(
    const __grid_constant__ tk::TensorMap a_map,
    const __grid_constant__ tk::TensorMap b_map,
    const __grid_constant__ tk::TensorMap c_map
) {
  const auto load_a = [&](int batch, int tile, int step, unsigned place, tk::Mbarrier full) {
    tk::load_box(place, a_map, tk::corner(step * 64, tile * 128), full);
  };
  const auto load_b = [&](int batch, int tile, int step, unsigned place, tk::Mbarrier full) {
    tk::load_box<2>(place, b_map, tk::corner(tile * 256, step * 64), full);
    tk::load_box<2>(place + 8192u, b_map, tk::corner(tile * 256 + 64, step * 64), full);
    tk::load_box<2>(place + 16384u, b_map, tk::corner(tile * 256 + 128, step * 64), full);
    tk::load_box<2>(place + 24576u, b_map, tk::corner(tile * 256 + 192, step * 64), full);
  };
  const auto finish = [&](int batch, int row_tile, int column_tile, int row, int pair, tk::Lanes<float, 2> *sums, tk::Lanes<float, 2> *out) {
    #pragma unroll
    for (int lane = 0; lane < 2; lane++)
      out[0][lane] = sums[0][lane];
  };
  const auto write = [&](int batch, int row_tile, int column_tile, int output, int row, int column, unsigned place) {
    if (output == 0)
      tk::store_box(c_map, tk::corner(column_tile * 256 + column, row_tile * 128 + row), place);
  };
  tk::prefetch_maps(a_map, b_map, c_map);
  tk::GroupProduct<tk::bf16, tk::StagedOperand<128, 1, false>, tk::StagedOperand<256, 1, true>, 4,
      tk::Teamwork::deferring, tk::Cluster<2, 1, 1>, tk::Patches<tk::bf16, 1, true>, false>::run(1, 32, 16, 64, load_a, load_b, finish, write);
}
