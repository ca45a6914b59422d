// The way between the registers of sm_90's products and 16-bit tensors in memory.

struct alignas(16) PatchPiece {
  float bits[4];
};

__device__ inline void store_piece(void *to, PatchPiece piece) { *(PatchPiece *)to = piece; }

// How a tile's `Output::count` results of 16 bits leave. A warp gathers a patch of 16 x 64 in
// shared memory. With `by_tma`, TMA takes it from there; with `in_pieces`, the lanes do, 16 bytes
// at a time; otherwise they write its elements, in PARTS of a few rows. With `reads`, a tensor that
// the epilogue needs comes in through the same memory.
template <class Output> struct Patches {
  using Element = typename Output::Element;
  static constexpr bool BY_TMA = Output().by_tma, IN_PIECES = Output().in_pieces;
  static constexpr int OUTPUTS = Output().count, INPUTS = Output().reads;
  static constexpr int BYTES = OUTPUTS ? 2 * 2048 : 0, PARTS = BY_TMA || IN_PIECES ? 1 : 4;
  unsigned buffers, used = 0;
  __device__ unsigned buffer() const { return buffers + used % 2 * 2048; }
  __device__ __forceinline__ void gather(const unsigned (&words)[16]) {
    const unsigned lane = threadIdx.x % 32;
    used++;
    if constexpr (BY_TMA) wait_for_box_stores<1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; i++)
      store_matrices(buffer() + swizzled(lane % 16, 2 * i + lane / 16),
                     {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]});
    if constexpr (BY_TMA) publish_shared_writes();
    __syncwarp();
  }

  // Starts to read a patch. Loads into registers would stall the loop that they stand in.
  template <class Read>
  __device__ __forceinline__ void fetch(TileIndex tile, int top, int first, Read read) const {
    const int lane = threadIdx.x % 32;
    if constexpr (BY_TMA) wait_for_box_stores<0>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; i++) {
      Piece piece;
      read(tile.batch, tile.row, tile.column, top + 4 * i + lane / 8, first / 8 + lane % 8, &piece);
      copy_async(buffers + swizzled(4 * i + lane / 8, lane % 8), piece.first, 2 * piece.count);
    }
    commit_copies();
  }

  // Deals the fetched patch to the lanes as their sums are.
  __device__ __forceinline__ void receive(unsigned (&words)[16]) const {
    const unsigned lane = threadIdx.x % 32;
    wait_for_copies<0>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; i++) {
      unsigned four[4];
      load_matrices(four, buffers + swizzled(lane % 16, 2 * i + lane / 16));
#pragma unroll
      for (int j = 0; j < 4; j++) words[4 * i + j] = four[j];
    }
  }

  template <class Write>
  __device__ __forceinline__ void send(int part, TileIndex tile, int output, int top, int first,
                                       Write write) const {
    if constexpr (BY_TMA) {
      if (elect_one()) write(tile.batch, tile.row, tile.column, output, top, first, buffer());
    } else if constexpr (IN_PIECES) {
      const unsigned lane = threadIdx.x % 32;
#pragma unroll 2
      for (int i = 0; i < 4; i++) {
        PatchPiece piece;
        load_shared(buffer() + swizzled(4 * i + lane / 8, lane % 8), piece.bits);
        write(tile.batch, tile.row, tile.column, output, top + 4 * i + lane / 8,
              first / 8 + lane % 8, piece);
      }
    } else {
      const unsigned lane = threadIdx.x % 32;
      unsigned bits[8];
#pragma unroll
      for (int i = 0; i < 8; i++)
        bits[i] = load_shared_half(buffer() + swizzled(4 * part + i / 2, i % 2 * 4 + lane / 8) +
                                   lane % 8 * 2);
#pragma unroll
      for (int i = 0; i < 8; i++)
        write(tile.batch, tile.row, tile.column, output, top + 4 * part + i / 2,
              first + i % 2 * 32 + lane, Element::low(bits[i]));
    }
  }
};
