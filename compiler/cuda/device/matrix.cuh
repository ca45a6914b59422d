// The tensor cores' instructions.
//
// A warp holds 16 rows of sums. Sum i of a lane is at row lane / 4 + 8 * (i / 2 % 2) and column
// 8 * (i / 4) + 2 * (lane % 4) + i % 2. Sums 8j to 8j + 7, rounded in pairs, are the four words
// that make columns 16j to 16j + 15 a left operand.

template <class T> constexpr bool is_bf16 = false;
template <> constexpr bool is_bf16<bf16> = true;

// Of an 8-bit float, from which an instruction's name is spelled.
template <class T, bool = sizeof(T) == 1 && __is_class(T)> constexpr int fraction_bits = 0;
template <class T> constexpr int fraction_bits<T, true> = T::FRACTION_BITS;

// What the tensor cores sum elements of T in: int or float.
template <class T> using SumOf = decltype(Pack<T, 1>()[0]);

// Tiles have rows of 128 bytes and start at multiples of 1024. This is where a row keeps its
// 16-byte piece number `piece`, so that a column's pieces lie in different banks.
__device__ inline unsigned swizzled(int row, int piece) {
  return row * 128 + (piece ^ (row & 7)) * 16;
}

// Four 8 x 8 matrices of 16-bit elements. Lane 8i + r gives the address of row r of matrix i.
template <bool TRANSPOSE = false>
__device__ inline void load_matrices(unsigned (&words)[4], unsigned address) {
#define TK_LOAD(how)                                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];"           \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                    \
               : "r"(address)                                                                      \
               : "memory")
  if constexpr (TRANSPOSE)
    TK_LOAD(".trans");
  else
    TK_LOAD("");
#undef TK_LOAD
}

__device__ inline void store_matrices(unsigned address, const unsigned (&words)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

// mma.sync takes 8-bit floats from sm_89 and CUDA 12.4.
__device__ constexpr bool has_f8_warp_multiply() {
#if __CUDA_ARCH__ >= 890 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1204
  return true;
#else
  return false;
#endif
}

// One warp adds a product of 16 x 8 results to four sums a lane. The terms fill 32 bytes, and
// floats are taken as TF32. T is the left operand's type, and U the right one's.
template <class T, class U = T, class Sum>
__device__ inline void warp_multiply(Sum *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define TK_MULTIPLY(form, sum)                                                                     \
  asm("mma.sync.aligned.m16n8" form                                                                \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                           \
      : sum(sums[0]), sum(sums[1]), sum(sums[2]), sum(sums[3])                                     \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "n"(7 - fraction_bits<T>),   \
        "n"(fraction_bits<T>), "n"(7 - fraction_bits<U>), "n"(fraction_bits<U>))
  constexpr bool T_IS_SIGNED = is_a<T, signed char>, U_IS_SIGNED = is_a<U, signed char>;
  if constexpr (sizeof(T) == 4) {
    TK_MULTIPLY("k8.row.col.f32.tf32.tf32.f32", "+f");
  } else if constexpr (is_bf16<T>) {
    TK_MULTIPLY("k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (sizeof(T) == 2) {
    TK_MULTIPLY("k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (is_a<Sum, int>) {
    if constexpr (T_IS_SIGNED && U_IS_SIGNED) TK_MULTIPLY("k32.row.col.s32.s8.s8.s32", "+r");
    if constexpr (T_IS_SIGNED && !U_IS_SIGNED) TK_MULTIPLY("k32.row.col.s32.s8.u8.s32", "+r");
    if constexpr (!T_IS_SIGNED && U_IS_SIGNED) TK_MULTIPLY("k32.row.col.s32.u8.s8.s32", "+r");
    if constexpr (!T_IS_SIGNED && !U_IS_SIGNED) TK_MULTIPLY("k32.row.col.s32.u8.u8.s32", "+r");
  } else if constexpr (has_f8_warp_multiply()) {
    TK_MULTIPLY("k32.row.col.f32.e%10m%11.e%12m%13.f32", "+f");
  } else {
#pragma unroll
    for (int shift = 0; shift < 32; shift += 16)
      warp_multiply<f16>(sums,
                         {T::halves(a[0] >> shift), T::halves(a[1] >> shift),
                          T::halves(a[2] >> shift), T::halves(a[3] >> shift)},
                         U::halves(b0 >> shift), U::halves(b1 >> shift));
  }
#undef TK_MULTIPLY
}

// The same for 16 x 4 by 4 x 8 doubles. A lane gives term lane % 4 of rows lane / 4 and 8 further
// down, and of column lane / 4.
__device__ inline void warp_multiply_f64(double (&sums)[4], const double (&a)[2], double b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64"
      " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(a[0]), "d"(a[1]), "d"(b));
#else
#pragma unroll
  for (int i = 0; i < 2; i++)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[2 * i]), "+d"(sums[2 * i + 1])
        : "d"(a[i]), "d"(b));
#endif
}

// An operand of warpgroup_multiply in swizzled tiles. A row of a tile holds 64 elements along K or,
// if TRANSPOSED, along the other axis; the tile of its next 64 is then `tile_bytes` further on.
template <bool TRANSPOSED> struct SharedOperand {
  unsigned long long descriptor;
  __device__ static SharedOperand at(unsigned address, unsigned tile_bytes = 64 * 128) {
    const unsigned long long eight_rows = 1024 >> 4, swizzle = 1;
    return {(address & 0x3ffff) >> 4 | tile_bytes >> 4 << 16 | eight_rows << 32 | swizzle << 62};
  }
  __device__ SharedOperand moved(unsigned bytes) const { return {descriptor + (bytes >> 4)}; }
  // The operand 16 * `steps` further along K.
  __device__ SharedOperand along_k(int steps) const {
    return moved(steps * (TRANSPOSED ? 2048 : 32));
  }
};

// A left operand of warpgroup_multiply in registers.
struct HeldOperand {
  unsigned words[4];
};

template <class A> constexpr bool is_transposed = false;
template <> constexpr bool is_transposed<SharedOperand<true>> = true;

// Code calls this if it gives warpgroup_multiply over 128 columns. Other code is spared the parsing
// of those instructions, which is much of the time of NVRTC's front end.
__device__ inline void allow_wide_wgmma(){
#define TK_WIDE_WGMMA
}

// The same for 8-bit operands.
__device__ inline void allow_8_bit_wgmma() {
#define TK_8_BIT_WGMMA
}

// Four warps start sums = a * b + (add ? sums : 0), for 64 x 2 * COUNT results, with types and
// terms as for warp_multiply. The instruction names every register, so the macros list them for
// each width.
template <class T, class U = T, class Sum, int COUNT, class A, bool B_TRANSPOSED>
__device__ inline void warpgroup_multiply(Sum (&sums)[COUNT], const A &a,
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
#define TK_FLOATS(i, j, k, l) , "+f"(sums[i]), "+f"(sums[j]), "+f"(sums[k]), "+f"(sums[l])
#define TK_INTS(i, j, k, l) , "+r"(sums[i]), "+r"(sums[j]), "+r"(sums[k]), "+r"(sums[l])
#define TK_START(n, sum, SUMS, type, add_operand, operands, ...)                                   \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #add_operand ", 0;"                          \
               "wgmma.mma_async.sync.aligned.m64n" #n type                                         \
               " {%0, %1, %2, %3" TK_D##n(TK_NAMES) "}, " operands "; }"                           \
               : sum(sums[0]), sum(sums[1]), sum(sums[2]), sum(sums[3]) TK_D##n(SUMS)              \
               : "r"((int)add), "l"(b.descriptor), "n"((int)B_TRANSPOSED), __VA_ARGS__)
#define TK_HALVES(n, type, add, B, BT, A0, A1, A2, A3, ...)                                        \
  if constexpr (sizeof(A) == sizeof(HeldOperand))                                                  \
    TK_START(n, "+f", TK_FLOATS, type, add,                                                        \
             "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B ", add, 1, 1, %" #BT,                \
             "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]));                  \
  else                                                                                             \
    TK_START(n, "+f", TK_FLOATS, type, add, "%" #A0 ", %" #B ", add, 1, 1, %" #A1 ", %" #BT,       \
             "l"(a.descriptor), "n"((int)is_transposed<A>));
#ifdef TK_8_BIT_WGMMA
#define TK_LAYOUTS                                                                                 \
  "n"(7 - fraction_bits<T>), "n"(fraction_bits<T>), "n"(7 - fraction_bits<U>), "n"(fraction_bits<U>)
#define TK_F8(E0, M0, E1, M1) "k32.f32.e%" #E0 "m%" #M0 ".e%" #E1 "m%" #M1
#define TK_I8(n, Left, Right, types, add, B, A0)                                                   \
  if constexpr (is_a<T, Left char> && is_a<U, Right char>)                                         \
    TK_START(n, "+r", TK_INTS, "k32.s32." types, add, "%" #A0 ", %" #B ", add", "l"(a.descriptor));
#define TK_BYTES(n, add, B, A0, A1, A2, A3, A4)                                                    \
  if constexpr (__is_class(T))                                                                     \
    TK_START(n, "+f", TK_FLOATS, TK_F8(A1, A2, A3, A4), add, "%" #A0 ", %" #B ", add, 1, 1",       \
             "l"(a.descriptor), TK_LAYOUTS);                                                       \
  TK_I8(n, signed, signed, "s8.s8", add, B, A0)                                                    \
  TK_I8(n, signed, unsigned, "s8.u8", add, B, A0)                                                  \
  TK_I8(n, unsigned, signed, "u8.s8", add, B, A0)                                                  \
  TK_I8(n, unsigned, unsigned, "u8.u8", add, B, A0)
#else
#define TK_BYTES(...)
  static_assert(sizeof(T) > 1, "8-bit operands have not been allowed");
#endif
#define TK_WIDTH(n, ADD, B, BT, A0, ...)                                                           \
  if constexpr (2 * COUNT == n && sizeof(T) == 4) {                                                \
    TK_START(n, "+f", TK_FLOATS, "k8.f32.tf32.tf32", ADD, "%" #A0 ", %" #B ", add, 1, 1",          \
             "l"(a.descriptor));                                                                   \
  } else if constexpr (2 * COUNT == n && is_bf16<T>) {                                             \
    TK_HALVES(n, "k16.f32.bf16.bf16", ADD, B, BT, A0, __VA_ARGS__)                                 \
  } else if constexpr (2 * COUNT == n && sizeof(T) == 2) {                                         \
    TK_HALVES(n, "k16.f32.f16.f16", ADD, B, BT, A0, __VA_ARGS__)                                   \
  } else if constexpr (2 * COUNT == n) {                                                           \
    TK_BYTES(n, ADD, B, A0, __VA_ARGS__)                                                           \
  }
  TK_WIDTH(8, 4, 5, 6, 7, 8, 9, 10, 11)
  TK_WIDTH(16, 8, 9, 10, 11, 12, 13, 14, 15)
  TK_WIDTH(32, 16, 17, 18, 19, 20, 21, 22, 23)
  TK_WIDTH(48, 24, 25, 26, 27, 28, 29, 30, 31)
  TK_WIDTH(64, 32, 33, 34, 35, 36, 37, 38, 39)
  TK_WIDTH(80, 40, 41, 42, 43, 44, 45, 46, 47)
  TK_WIDTH(96, 48, 49, 50, 51, 52, 53, 54, 55)
  TK_WIDTH(112, 56, 57, 58, 59, 60, 61, 62, 63)
  TK_WIDTH(128, 64, 65, 66, 67, 68, 69, 70, 71)
#ifdef TK_WIDE_WGMMA
  TK_WIDTH(144, 72, 73, 74, 75, 76, 77, 78, 79)
  TK_WIDTH(160, 80, 81, 82, 83, 84, 85, 86, 87)
  TK_WIDTH(176, 88, 89, 90, 91, 92, 93, 94, 95)
  TK_WIDTH(192, 96, 97, 98, 99, 100, 101, 102, 103)
  TK_WIDTH(208, 104, 105, 106, 107, 108, 109, 110, 111)
  TK_WIDTH(224, 112, 113, 114, 115, 116, 117, 118, 119)
  TK_WIDTH(240, 120, 121, 122, 123, 124, 125, 126, 127)
  TK_WIDTH(256, 128, 129, 130, 131, 132, 133, 134, 135)
#else
  static_assert(COUNT <= 64, "this width has not been allowed");
#endif
}

// Comes before a batch of warpgroup_multiply whose sums or held operands other instructions have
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
template <class Sum, int COUNT> __device__ inline void settle(Sum (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++)
    if constexpr (is_a<Sum, float>)
      asm volatile("" : "+f"(sums[i])::"memory");
    else
      asm volatile("" : "+r"(sums[i])::"memory");
}
