// Host stand-ins for the helpers of compiler/cuda/device that hold inline PTX.
#ifndef TKC_SHIM_PRIMITIVES_H
#define TKC_SHIM_PRIMITIVES_H

namespace tk {

inline float f16_to_float(unsigned short bits) { return shim::bits<_Float16>(bits); }

inline unsigned f16_pair(float low, float high) {
  auto rounded = [](float x) -> unsigned { return shim::bits<unsigned short>(_Float16(x)); };
  return rounded(low) | rounded(high) << 16;
}

inline unsigned bf16_pair(float low, float high) {
  auto rounded = [](float x) {
    const unsigned bits = __float_as_uint(x), cut = bits >> 16, lost = bits & 0xffff;
    return isnan(x) ? 0x7fff : cut + (lost > 0x8000 || (lost == 0x8000 && cut % 2));
  };
  return rounded(low) | rounded(high) << 16;
}

inline float float_max(float a, float b) { return isnan(a) || isnan(b) ? a + b : fmaxf(a, b); }
inline float float_min(float a, float b) { return -float_max(-a, -b); }

inline float without_subnormals(float x) { return fabsf(x) < 0x1p-126F ? copysignf(0, x) : x; }
inline float fast_exp2(float x) { return without_subnormals(exp2f(x)); }
inline float fast_reciprocal(float x) { return without_subnormals(1 / without_subnormals(x)); }
inline float fast_divide(float a, float b) { return a / b; }

inline void sync_cluster() { shim::cluster_sync(); }
using shim::in_block;

inline void atomic_add_four(float *at, const float *values) {
  const float4 old = *(float4 *)at;
  *(float4 *)at = {old.x + values[0], old.y + values[1], old.z + values[2], old.w + values[3]};
}

} // namespace tk

#endif
