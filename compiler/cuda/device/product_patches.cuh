// The way between the registers of sm_90's products and 16-bit tensors in memory.

// How 16-bit results leave. A warp gathers a patch of 16 x 64 in shared memory; if BOXED, the copy
// engine takes it from there, and otherwise the lanes write it in PARTS of a few rows.
// If it READS, a tensor that the epilogue needs comes in through the same memory.
template <class T, int COUNT, bool BOXED, bool READS> struct Patches {
  static constexpr int OUTPUTS = COUNT, INPUTS = READS, BYTES = COUNT ? 2 * 2048 : 0,
                       PARTS = BOXED ? 1 : 4;
  using Element = T;
  unsigned buffers, used = 0;
  __device__ unsigned buffer() const { return buffers + used % 2 * 2048; }
  __device__ __forceinline__ void gather(const unsigned (&words)[16]) {
    const unsigned lane = threadIdx.x % 32;
    used++;
    if constexpr (BOXED) wait_for_box_stores<1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; i++)
      store_matrices(buffer() + swizzled(lane % 16, 2 * i + lane / 16),
                     {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]});
    if constexpr (BOXED) publish_shared_writes();
    __syncwarp();
  }

  // Starts to read a patch. Loads into registers would stall the loop that they stand in.
  template <class Read>
  __device__ __forceinline__ void fetch(TilePlace tile, int top, int first, Read read) const {
    const int lane = threadIdx.x % 32;
    if constexpr (BOXED) wait_for_box_stores<0>();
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
  __device__ __forceinline__ void send(int part, TilePlace tile, int output, int top, int first,
                                       Write write) const {
    if constexpr (BOXED) {
      if (elect_one()) write(tile.batch, tile.row, tile.column, output, top, first, buffer());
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
              first + i % 2 * 32 + lane, T::low(bits[i]));
    }
  }
};
