// What lets the warps of a block take different roles. Addresses in shared memory have 32 bits.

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

// One role's position in a ring of SLOTS buffers. Each has a barrier that says it is full and one
// that says it is empty, 16 bytes a slot from `barriers` on.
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
