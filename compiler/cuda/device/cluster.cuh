// A row that is spread over the blocks of a cluster. Each block sends its part of a reduction to
// all the others, so none waits at a barrier, and none can exit while it is still being written to.

__device__ inline unsigned counter_address(const void *shared) {
  unsigned address;
  asm("{ .reg .u64 wide; cvta.to.shared.u64 wide, %1; cvt.u32.u64 %0, wide; }"
      : "=r"(address)
      : "l"(shared));
  return address;
}

__device__ inline void start_counter(long long *counter) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(
                   counter_address(counter))
               : "memory");
}

__device__ inline void expect_words(long long *counter, int count) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(counter_address(counter)),
      "r"(4 * count)
      : "memory");
}

// To the same place in another block, whose counter notes it.
__device__ inline void send_word(unsigned word, unsigned *to, long long *counter, unsigned block) {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0 // it has no st.async
  asm volatile(
      "{ .reg .b32 to, counter; mapa.shared::cluster.u32 to, %1, %3;"
      "mapa.shared::cluster.u32 counter, %2, %3; st.shared::cluster.u32 [to], %0;"
      "fence.acq_rel.cluster;"
      "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [counter], 4; }" ::"r"(word),
      "r"(counter_address(to)), "r"(counter_address(counter)), "r"(block)
      : "memory");
#else
  asm volatile(
      "{ .reg .b32 to, counter; mapa.shared::cluster.u32 to, %1, %3;"
      "mapa.shared::cluster.u32 counter, %2, %3;"
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [to], %0, [counter]; }" ::"r"(
          word),
      "r"(counter_address(to)), "r"(counter_address(counter)), "r"(block)
      : "memory");
#endif
}

__device__ inline void await_words(long long *counter) {
  asm volatile("{ .reg .pred ended; retry: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], 0;"
               "@!ended bra retry; }" ::"r"(counter_address(counter))
               : "memory");
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0 // it pairs with the sender's fence
  asm volatile("fence.acq_rel.cluster;" ::: "memory");
#endif
}

__device__ inline void announce_to_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

// Goes on only once `value` has come from memory. A fence would do too, but takes a microsecond.
template <class T> __device__ void await_load(T value) {
  __shared__ unsigned char sink[1024];
  unsigned char bytes[sizeof(T)], mixed = 0;
  memcpy(bytes, &value, sizeof(T));
  for (unsigned char byte : bytes) mixed ^= byte;
  *(volatile unsigned char *)&sink[threadIdx.x] = mixed;
}

__device__ inline void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// One for each of a kernel's reductions.
template <int REDUCTIONS> __device__ long long *cluster_counters() {
  __shared__ long long counters[REDUCTIONS];
  return counters;
}

template <int REDUCTIONS> __device__ void start_cluster() {
  for (int i = 0; threadIdx.x == 0 && i < REDUCTIONS; i++)
    start_counter(cluster_counters<REDUCTIONS>() + i);
  announce_to_cluster();
}

// Reduction NUMBER of the kernel's REDUCTIONS, in two steps, so that siblings wait together.
template <int THREADS, int BLOCKS, int NUMBER, int REDUCTIONS> struct ClusterReduction {
  template <class T> __device__ static auto &words_of_blocks() {
    __shared__ unsigned of_block[BLOCKS][(sizeof(T) + 3) / 4];
    return of_block;
  }

  template <class T, class Op> __device__ static T send(T value, Op op) {
    constexpr int WORDS = (sizeof(T) + 3) / 4;
    long long *counter = cluster_counters<REDUCTIONS>() + NUMBER;
    value = reduce<THREADS>(value, op);
    unsigned words[WORDS] = {};
    memcpy(words, &value, sizeof(T));
    if (NUMBER == 0) await_cluster();
    if (threadIdx.x == 0) expect_words(counter, BLOCKS * WORDS);
#pragma unroll
    for (int i = 0; i < WORDS; i++)
      if (threadIdx.x < BLOCKS)
        send_word(words[i], &words_of_blocks<T>()[blockIdx.x % BLOCKS][i], counter, threadIdx.x);
    return value;
  }

  // Each of BLOCKS neighbouring lanes gets one block's part.
  template <class T> __device__ static T receive(T value) {
    await_words(cluster_counters<REDUCTIONS>() + NUMBER);
    memcpy(&value, words_of_blocks<T>()[threadIdx.x % BLOCKS], sizeof(T));
    return value;
  }
};
