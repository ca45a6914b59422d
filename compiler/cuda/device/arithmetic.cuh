// The language's operations on single values, where C's own differ.

__device__ inline float inf() { return __uint_as_float(0x7f800000); }

__device__ inline float nan() { return __uint_as_float(0x7fffffff); }

template <class A, class B> constexpr bool is_a = false;
template <class A> constexpr bool is_a<A, A> = true;

// Keeps a parameter from deciding a template's type.
template <class T> struct Same { using Type = T; };

template <class T> __device__ T wrap_add(T a, T b) { return (unsigned long long)a + b; }

template <class T> __device__ T wrap_subtract(T a, T b) { return (unsigned long long)a - b; }

template <class T> __device__ T wrap_multiply(T a, T b) { return (unsigned long long)a * b; }

template <class T> __device__ T wrap_negate(T a) { return 0ULL - a; }

template <class T> __device__ T abs(T a) { return a < 0 ? wrap_negate(a) : a; }

// Rounds down, and gives 0 for a divisor of 0. With no branch, equal calls are shared and hoisted.
template <class T> __device__ T floor_divide(T a, T b) {
  const bool negates = T(-1) < T(1) && b == T(-1);
  const T divisor = b == 0 || negates ? 1 : b, quotient = a / divisor;
  const bool rounded_up = (quotient * divisor != a) & ((a > 0) != (b > 0));
  const T floor = negates ? wrap_negate(a) : wrap_subtract(quotient, T(rounded_up));
  return b == 0 ? 0 : floor;
}

template <class T> __device__ T modulo(T a, T b) {
  return b == 0 ? 0 : wrap_subtract(a, wrap_multiply(floor_divide(a, b), b));
}

// floor_divide for a `b` that is not negative, whose `inverse` is (2^62 - 1) / b. That is a little
// low. For 31 bits, adding 1 to `a` makes up for it; for more, the remainder does.
template <class T> __device__ T quotient_by(T a, unsigned long long b, unsigned long long inverse) {
  const T sign = a >> (8 * sizeof(T) - 1);
  const unsigned long long n = a ^ sign;
  unsigned long long quotient = __umul64hi(sizeof(T) == 4 ? unsigned(n) + 1 : n, 4 * inverse);
  if (sizeof(T) == 8) quotient += (n - quotient * b >= b) + (n - quotient * b >= 2 * b);
  return b == 0 ? 0 : T(quotient) ^ sign;
}

template <class T> __device__ T remainder_by(T a, long long b, unsigned long long inverse) {
  return b == 0 ? 0 : wrap_subtract(a, wrap_multiply(quotient_by(a, b, inverse), T(b)));
}

template <class T> __device__ T shift_left(T a, T count) {
  return (unsigned long long)count < 8 * sizeof(T) ? (unsigned long long)a << count : 0;
}

template <class T> __device__ T shift_right(T a, T count) {
  constexpr int WIDTH = 8 * sizeof(T);
  return (unsigned long long)count < WIDTH ? a >> count : a >> (WIDTH - 1) >> 1;
}

// Truncates; what does not fit gives the nearest that does, and NaN gives 0.
template <class T, class Float> __device__ T saturate(Float x) {
  constexpr T TOP = T(1ULL << (8 * sizeof(T) - 1)), LOWEST = TOP > 0 ? 0 : TOP, HIGHEST = ~LOWEST;
  return x != x ? 0 : x <= Float(LOWEST) ? LOWEST : x >= Float(HIGHEST) ? HIGHEST : T(x);
}

// The same in one instruction, for a T of up to 32 bits; with ROUNDS, to the nearest, ties to even.
template <class T, bool ROUNDS = false> __device__ auto float_to_integer(float x) {
  decltype(+T()) n;
  if constexpr (ROUNDS) {
    if constexpr (is_a<T, signed char>) asm("cvt.rni.s8.f32 %0, %1;" : "=r"(n) : "f"(x));
    if constexpr (is_a<T, unsigned char>) asm("cvt.rni.u8.f32 %0, %1;" : "=r"(n) : "f"(x));
    if constexpr (is_a<T, short>) asm("cvt.rni.s16.f32 %0, %1;" : "=r"(n) : "f"(x));
    if constexpr (is_a<T, unsigned short>) asm("cvt.rni.u16.f32 %0, %1;" : "=r"(n) : "f"(x));
    if constexpr (is_a<T, int>) asm("cvt.rni.s32.f32 %0, %1;" : "=r"(n) : "f"(x));
    if constexpr (is_a<T, unsigned>) asm("cvt.rni.u32.f32 %0, %1;" : "=r"(n) : "f"(x));
  } else {
    if constexpr (is_a<T, signed char>) asm("cvt.rzi.s8.f32 %0, %1;" : "=r"(n) : "f"(x));
    if constexpr (is_a<T, unsigned char>) asm("cvt.rzi.u8.f32 %0, %1;" : "=r"(n) : "f"(x));
    if constexpr (is_a<T, short>) asm("cvt.rzi.s16.f32 %0, %1;" : "=r"(n) : "f"(x));
    if constexpr (is_a<T, unsigned short>) asm("cvt.rzi.u16.f32 %0, %1;" : "=r"(n) : "f"(x));
    if constexpr (is_a<T, int>) asm("cvt.rzi.s32.f32 %0, %1;" : "=r"(n) : "f"(x));
    if constexpr (is_a<T, unsigned>) asm("cvt.rzi.u32.f32 %0, %1;" : "=r"(n) : "f"(x));
  }
  return n;
}

// For an integer from LOWEST to LOWEST + 2^16. The conversion instruction is slower.
template <int LOWEST> __device__ float small_to_float(int x) {
  return __int_as_float(0x4b000000 | (x - LOWEST)) - float(0x800000 - LOWEST);
}

// Gives `a`, in a way that the optimiser cannot see through. ptxas 13.0 can lose the sign of a
// negation that it merges into a minimum, a maximum or 16-bit arithmetic.
template <class T> __device__ T opaque(T a) {
  const unsigned low = a;
  return a ^ low ^ __byte_perm(low, low, 0x7610);
}

// Stands in a branch that is seldom taken. The CUDA compiler would otherwise work out a long one on
// every path, and choose between the results.
__device__ inline void keep_branch() { asm volatile(""); }

template <class T> __device__ T max(T a, T b) { return a > b ? a : b; }

template <class T> __device__ T min(T a, T b) { return a < b ? a : b; }

// NaN wins.
__device__ inline float float_max(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fmaxf(a, b);
#endif
}

// NaN wins.
__device__ inline float float_min(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fminf(a, b);
#endif
}

__device__ inline float max(float a, float b) { return float_max(a, b); }

__device__ inline float min(float a, float b) { return float_min(a, b); }

__device__ inline double max(double a, double b) { return a != a || b != b ? a + b : fmax(a, b); }

__device__ inline double min(double a, double b) { return a != a || b != b ? a + b : fmin(a, b); }

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float fast_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Within 2 ulp over the whole range.
__device__ inline float fast_divide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// A power of two, with the sign of `b`, that brings `b` near 1.
__device__ inline float divisor_scale(float b) {
  const unsigned bits = __float_as_uint(b), exponent = min(bits & 0x7f800000u, 0x7e000000u);
  return __uint_as_float((0x7e800000u - exponent) | (bits & 0x80000000u));
}

// a / b, rounded as the operator rounds it unless it is below 2^-100, but with no branch. The
// `reciprocal` of b * divisor_scale(b) gives a first quotient, which its exact remainder corrects.
__device__ inline float divide(float a, float b, float reciprocal) {
  const float scale = divisor_scale(b), first = a * scale * reciprocal;
  const float corrected = fmaf(-fmaf(first, b * scale, -a * scale), reciprocal, first);
  return corrected == corrected ? corrected : first;
}

// The same for a `b` from 1 to 2^100, which needs no scaling. An infinite `a` leaves a remainder of
// NaN, which fminf drops.
__device__ inline float divide_by_constant(float a, float b) {
  const float reciprocal = 1 / b, first = a * reciprocal;
  return fmaf(-fminf(fmaf(first, b, -a), 0x1p127f), reciprocal, first);
}

// From this angle on, CUDA's sine and cosine take a long path. Inlined at each use, it would leave
// gaps in the code that runs, and a brief launch would wait for memory at each jump over one.
__device__ inline bool is_vast_angle(float x) { return fabsf(x) >= 105615.0f; }
__device__ __noinline__ inline float sin_of_vast(float x) { return sinf(x); }
__device__ __noinline__ inline float cos_of_vast(float x) { return cosf(x); }
__device__ inline float sin(float x) { return is_vast_angle(x) ? sin_of_vast(x) : sinf(x); }
__device__ inline float cos(float x) { return is_vast_angle(x) ? cos_of_vast(x) : cosf(x); }

__device__ inline float sigmoid(float x) {
  const float small = expf(-fabsf(x));
  return (x < 0 ? small : 1) * fast_reciprocal(1 + small);
}

__device__ inline double sigmoid(double x) {
  const double small = exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

// fast_exp2 flushes subnormal results, which bf16 has too. So this squares a root.
__device__ inline float fast_exp(float x) {
  const float root = fast_exp2(x * 0.72134752f);
  return root * root;
}

// Works 2^32 higher and then scales down, so that a subnormal result is not flushed.
__device__ inline float fast_sigmoid(float x) {
  return fast_reciprocal(0x1p-32f + fast_exp2(fmaf(x, -1.44269504f, -32))) * 0x1p-32f;
}

// Within 5e-6. Near 0, where 1 + x would lose the low bits of x, this takes the series.
__device__ inline float fast_log1p(float x) {
  const float series = fmaf(fmaf(fmaf(-0.25f, x, 1 / 3.0f), x, -0.5f), x, 1) * x;
  return fabsf(x) < 0.0625f ? series : fast_log2(1 + x) * 0.69314718f;
}

// The polynomial is a minimax fit of erfc(z) exp(z^2), with a relative error of 3.3e-5. It is
// scaled down and the exponential up, so that a subnormal result is not flushed.
__device__ inline float fast_erfc(float x) {
  constexpr float DOWN = 0x1p-32f;
  const float t = fast_reciprocal(fmaf(0.535f, fabsf(x), 1));
  float p = fmaf(fmaf(-0.18087441f * DOWN, t, 0.38653005f * DOWN), t, 0.17756838f * DOWN);
  p = fmaf(fmaf(p, t, 0.31578023f * DOWN), t, 0.30096391f * DOWN);
  const float tail = p * t * fast_exp2(fmaf(x * -1.44269504f, x, 32));
  return x < 0 ? 2 - tail : tail;
}

// Within 4.5 ulp, like erfcf, in two thirds of its instructions. The polynomial is a minimax fit of
// erfc(z) exp(z^2) (z + 2.5) in z / (z + 2.5). `low` is what rounding drops from the exponent.
__device__ inline float erfc(float x) {
  const float z = min(fabsf(x), 10.1f), first = fast_reciprocal(z + 2.5f);
  const float r = fmaf(first, fmaf(-first, z, fmaf(-first, 2.5f, 1)), first);
  const float u = fmaf(z, r, -0.375f);
  float p = fmaf(fmaf(fmaf(0.0739827007f, u, 0.0791647211f), u, -0.187860474f), u, -0.19010517f);
  p = fmaf(fmaf(fmaf(p, u, 0.462709695f), u, 0.220355287f), u, -1.54363739f);
  p = fmaf(fmaf(fmaf(p, u, 2.36563134f), u, -2.13060021f), u, 1.28634167f);
  const float square = z * z, power = square * -1.44269504f;
  const float low =
      fmaf(power, 1.9046543e-9f, fmaf(power, -0.693147182f, -square)) - fmaf(z, z, -square);
  const float tail = fmaf(p, r, p * r * low) * exp2f(power);
  return x < 0 ? 2 - tail : tail;
}

// Within 2e-7, like 1 + erff(-x) with its rounding, in half the instructions. The polynomial is a
// minimax fit of log2(erfc(z)) / z, weighted for the absolute error, and falls without end.
// Near 0, where erff is far more exact than that, it is the series.
__device__ inline float absolute_erfc(float x) {
  const float z = fabsf(x);
  float p =
      fmaf(fmaf(fmaf(-4.53582616e-5f, z, 4.45504877e-4f), z, -1.48943276e-3f), z, -7.7464385e-4f);
  p = fmaf(fmaf(fmaf(fmaf(p, z, 0.0282536931f), z, -0.148481622f), z, -0.918416381f), z,
           -1.62790859f);
  const float tail = fast_exp2(p * z), square = x * x;
  const float near_0 =
      fmaf(fmaf(fmaf(-0.112837917f, square, 0.376126389f), square, -1.12837917f), x, 1);
  return z < 0.125f ? near_0 : x < 0 ? 2 - tail : tail;
}

__device__ inline unsigned and_or(unsigned a, unsigned b, unsigned c) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// float((bits >> shift & mask) + offset), with the field left where it is as a float's low digits.
__device__ inline float field_to_float(int bits, int shift, int mask, int offset) {
  const unsigned field = and_or(bits, mask << shift, (150 - shift) << 23);
  return __uint_as_float(field) - float((1 << (23 - shift)) - offset);
}
