// Host stand-ins for what the mma.sync skeletons use. Copies are done as soon as they start.
#ifndef TKC_SHIM_WARP_MATRICES_H
#define TKC_SHIM_WARP_MATRICES_H

namespace shim {

inline char *shared_at(unsigned address) { return (char *)host->shared(nullptr, 1, 16) + address; }

// Each lane's `own`, by lane.
template <class T> void gather(const T &own, T (&all)[32]) {
  static const T *of_thread[64][1024];
  const T **of_lane = &of_thread[blockIdx.x % 64][threadIdx.x & -32];
  of_lane[host->lane] = &own;
  __syncwarp();
  for (int lane = 0; lane < 32; lane++) all[lane] = *of_lane[lane];
  __syncwarp();
}

template <class T> ShimElement element() {
  if constexpr (__is_class(T))
    return {sizeof(T), true, T::low};
  else
    return {sizeof(T), T(-1) < 0};
}

} // namespace shim

inline size_t __cvta_generic_to_shared(const void *pointer) {
  return (const char *)pointer - shim::shared_at(0);
}

namespace tk {

inline float fast_tanh(float x) { return tanhf(x); }

template <int BYTES> void copy_some_async(unsigned address, const void *source, int bytes) {
  if ((size_t)source % BYTES || address % BYTES) shim::host->fault("a copy is not aligned");
  __builtin_memset(shim::shared_at(address), 0, BYTES);
  if (bytes) memcpy(shim::shared_at(address), source, bytes);
}

inline void copy_async(unsigned address, const void *source, int bytes) {
  copy_some_async<16>(address, source, bytes);
}

inline void store_shared_float(unsigned address, float x) {
  memcpy(shim::shared_at(address), &x, sizeof x);
}

inline void commit_copies() {}
template <int PENDING> void wait_for_copies() {}

template <bool TRANSPOSE = false> void load_matrices(unsigned (&words)[4], unsigned address) {
  const ShimMatrices own = {address, words, TRANSPOSE, false};
  shim::host->move_matrices(shim::host, &own);
}

template <class T, class U = T, class Sum>
void warp_multiply(Sum *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  const unsigned b[] = {b0, b1};
  const ShimProduct own = {sums, 4, true, {shim::element<T>(), a}, {shim::element<U>(), b}};
  shim::host->multiply(shim::host, &own);
}

inline void warp_multiply_f64(double (&sums)[4], const double (&a)[2], double b) {
  struct Fragments {
    double a[2], b;
  } all[32];
  shim::gather(Fragments{{a[0], a[1]}, b}, all);
  for (int i = 0; i < 4; i++) {
    const int row = shim::host->lane / 4, column = shim::host->lane % 4 * 2 + i % 2;
    for (int k = 0; k < 4; k++)
      sums[i] = __builtin_fma(all[4 * row + k].a[i / 2], all[4 * column + k].b, sums[i]);
  }
}

} // namespace tk

#endif
