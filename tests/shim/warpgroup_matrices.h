// Host stand-ins for the barriers, TMA and wgmma of sm_90. Copies and products are done
// as soon as they start.
#ifndef TKC_SHIM_WARPGROUP_MATRICES_H
#define TKC_SHIM_WARPGROUP_MATRICES_H

namespace shim {

inline char *shared_in(unsigned block, unsigned address) {
  return in_block(shared_at(0), block) + address;
}

struct Phases {
  int bytes;
  unsigned short arrivals, missing : 15, parity : 1;
  void count(int arrived, int expected_bytes) {
    if (arrived > missing) host->fault("too many arrive at a barrier");
    missing -= arrived, bytes += expected_bytes;
    if (!missing && !bytes) missing = arrivals, parity ^= 1;
  }
};

inline Phases &phases_in(unsigned block, unsigned address) {
  return *(Phases *)shared_in(block, address);
}

// Kernels that meet in different numbers count apart.
inline unsigned &arrivals_at(int barrier, int threads) {
  static unsigned arrivals[16][16][33];
  return arrivals[cluster_rank()][barrier][threads / 32];
}

} // namespace shim

namespace tk {

inline bool elect_one() { return __syncwarp(), shim::host->lane == 0; }
template <int COUNT> void lower_register_limit() {}
template <int COUNT> void raise_register_limit() {}
inline void sync_cluster() { shim::cluster_sync(); }

template <int THREADS> struct NamedBarrier {
  int number;
  void arrive() const { shim::arrivals_at(number, THREADS)++; }
  void wait() const {
    const unsigned opens_at = (shim::arrivals_at(number, THREADS)++ / THREADS + 1) * THREADS;
    while (shim::arrivals_at(number, THREADS) < opens_at) shim::yield();
  }
};

inline bool any_in_warpgroup(int barrier, bool holds) {
  static bool votes[16][1024];
  bool *const of_group = &votes[shim::cluster_rank()][threadIdx.x & -128], any = false;
  of_group[threadIdx.x % 128] = holds;
  NamedBarrier<128>{barrier}.wait();
  for (int i = 0; i < 128; i++) any |= of_group[i];
  NamedBarrier<128>{barrier}.wait();
  return any;
}

struct Mbarrier {
  unsigned address;
  shim::Phases &own() const { return shim::phases_in(shim::cluster_rank(), address); }
  void start(unsigned short arrivals) const { own() = {0, arrivals, arrivals, 0}; }
  void arrive() const { own().count(1, 0); }
  void arrive_in(unsigned block) const { shim::phases_in(block, address).count(1, 0); }
  void arrive_expecting(unsigned bytes) const { own().count(1, int(bytes)); }
  void wait(unsigned parity) const {
    for (const shim::Phases &phases = own(); phases.parity == parity;) shim::yield();
  }
};

inline void wait_for_phase(Mbarrier barrier, unsigned parity) { barrier.wait(parity); }

template <int CLUSTER = 1> void publish_mbarriers() {
  for (int threads = 0; threadIdx.x < 16 && threads <= 1024; threads += 32)
    shim::arrivals_at(threadIdx.x, threads) = 0;
  shim::cluster_sync();
}

template <class Map> void prefetch_map(const Map &) {}
template <class Map, class Corner> void prefetch_box(const Map &, Corner) {}
inline void publish_shared_writes() {}
template <int PENDING> void wait_for_box_stores() {}

template <int CLUSTER = 1, bool ONCE = false, class Map, class Corner>
void load_box(unsigned address, const Map &opaque, Corner corner, Mbarrier barrier) {
  for (int i = 0; i < CLUSTER; i++) {
    const unsigned block = CLUSTER > 1 ? i : shim::cluster_rank();
    const ShimBox box = {shim::bits<ShimTensorMap>(opaque), corner.at, shim::shared_in(block, 0),
                         address, true};
    shim::phases_in(block, barrier.address).count(0, -shim::host->move_box(shim::host, &box));
  }
}

template <class Map, class Corner>
void store_box(const Map &opaque, Corner corner, unsigned address) {
  const ShimBox box = {shim::bits<ShimTensorMap>(opaque), corner.at, shim::shared_at(0), address};
  shim::host->move_box(shim::host, &box);
}

inline void add_in_bulk(float *to, unsigned address, unsigned bytes) {
  if (((size_t)to | address | bytes) % 16) shim::host->fault("a bulk sum is not aligned");
  for (unsigned i = 0; i < bytes / 4; i++)
    atomicAdd(to + i, ((float *)shim::shared_at(address))[i]);
}

inline void store_shared(unsigned address, const unsigned (&words)[4]) {
  memcpy(shim::shared_at(address), words, 16);
}
template <class T> void store_shared_in(unsigned block, unsigned address, const T *four) {
  memcpy(shim::shared_in(block, address), four, 16);
}
template <class T> void load_shared(unsigned address, T (&four)[4]) {
  memcpy(four, shim::shared_at(address), 16);
}
inline void load_shared_in(unsigned block, unsigned address, float (&four)[4]) {
  memcpy(four, shim::shared_in(block, address), 16);
}
inline unsigned load_shared_half(unsigned address) {
  return *(unsigned short *)shim::shared_at(address);
}

inline void store_matrices(unsigned address, const unsigned (&words)[4]) {
  const ShimMatrices own = {address, (unsigned *)words, false, true};
  shim::host->move_matrices(shim::host, &own);
}

template <class T, class U = T, class Sum, int COUNT, class A, template <bool> class Shared,
          bool B_TRANSPOSED>
void warpgroup_multiply(Sum (&sums)[COUNT], const A &a, Shared<B_TRANSPOSED> b, bool add) {
  ShimProduct own = {sums,
                     COUNT,
                     add,
                     {shim::element<T>()},
                     {shim::element<U>(), nullptr, b.descriptor, B_TRANSPOSED}};
  if constexpr (sizeof a == sizeof b)
    own.a.descriptor = a.descriptor, own.a.is_transposed = __is_same(A, Shared<true>);
  else
    own.a.words = a.words;
  shim::host->multiply(shim::host, &own);
}

inline void begin_products() {}
inline void commit_products() {}
template <int PENDING> void wait_for_products() { __syncwarp(); }
template <class Sum, int COUNT> void settle(Sum (&)[COUNT]) {}

} // namespace tk

#endif
