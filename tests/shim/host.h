// What passes between a compiled module and the fake driver that runs it. This is C and C++.
#ifndef TKC_SHIM_HOST_H
#define TKC_SHIM_HOST_H

typedef struct {
  unsigned x, y, z;
} ShimDims;

typedef struct {
  unsigned long long value; // the source lane's
  unsigned ballot;          // the lanes whose value is not 0
} ShimExchange;

// What the fake driver keeps in a CUtensorMap.
typedef struct {
  char *first;
  long long strides[5]; // in bytes
  unsigned extents[5];
  unsigned short box[5], steps[5];
  unsigned char rank, element_bytes, swizzle_bytes;
} ShimTensorMap;

// A copy by TMA.
typedef struct {
  ShimTensorMap map;
  const int *corner;
  char *memory; // the dynamic shared memory of some block
  unsigned address;
  int to_shared;
} ShimBox;

// A lane's part in ldmatrix or stmatrix: the address of one row, and a word of each of four
// matrices.
typedef struct {
  unsigned address, *words;
  int is_transposed, to_shared;
} ShimMatrices;

typedef struct {
  int bytes, is_signed;
  float (*value)(unsigned bits); // of a float of 8 or 16 bits; null for TF32 and integers
} ShimElement;

typedef struct {
  ShimElement element;
  const unsigned *words;         // the lane's registers, or null
  unsigned long long descriptor; // of shared memory, if there are none
  int is_transposed;
} ShimOperand;

// A lane's part in mma.sync or wgmma.
typedef struct {
  void *sums; // `count` floats or integers
  int count, adds;
  ShimOperand a, b;
} ShimProduct;

typedef struct ShimHost {
  ShimDims thread, block, threads, blocks; // of the thread that is running
  unsigned lane, cluster_rank, dynamic_bytes;

  // Each of these five lets other threads run. A block's barrier counts the true predicates.
  ShimExchange (*meet_warp)(unsigned mask, unsigned long long value, int source);
  unsigned (*active_lanes)(void);
  int (*meet_block)(int predicate, int line);
  void (*meet_cluster)(void);
  void (*yield)(void);

  // The running block's copy of the variable `key`; a null key means the dynamic shared memory.
  void *(*shared)(const void *key, unsigned long bytes, unsigned long alignment);
  void *(*in_block)(const volatile void *shared, unsigned rank);
  void (*fault)(const char *what);

  // The first two wait for the whole warp. The last gives the box's bytes.
  void (*multiply)(const struct ShimHost *host, const ShimProduct *own);
  void (*move_matrices)(const struct ShimHost *host, const ShimMatrices *own);
  int (*move_box)(const struct ShimHost *host, const ShimBox *box);
} ShimHost;

// A module has one of these for each kernel, named tk_shim_kernel_NAME.
typedef struct {
  void (*run)(ShimHost *host, void **arguments);
  int most_threads, cluster;
} ShimKernel;

#endif
