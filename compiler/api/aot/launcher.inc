#include <stdlib.h>
#include <string.h>

/* From libcuda. They are declared here so that no CUDA header is needed. */
struct CUfunc_st;
struct CUmod_st;
int cuDriverGetVersion(int *version);
int cuCtxGetDevice(int *device);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuModuleLoadData(struct CUmod_st **module, const void *image);
int cuModuleUnload(struct CUmod_st *module);
int cuModuleGetFunction(struct CUfunc_st **function, struct CUmod_st *module, const char *name);
int cuFuncSetAttribute(struct CUfunc_st *function, int attribute, int value);
int cuLaunchKernel(struct CUfunc_st *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   struct CUstream_st *stream, void **arguments, void **extra);
struct CUlaunchConfig_st;
int cuLaunchKernelEx(const struct CUlaunchConfig_st *config, struct CUfunc_st *function,
                     void **arguments, void **extra);
struct CUtensorMap_st;
int cuTensorMapEncodeTiled(struct CUtensorMap_st *map, int type, unsigned rank, void *address,
                           const uint64_t *extents, const uint64_t *strides, const unsigned *box,
                           const unsigned *steps, int interleave, int swizzle, int promotion,
                           int fill);

#ifdef __GNUC__
#define TK_HELPER static inline __attribute__((unused))
#else
#define TK_HELPER static inline
#endif

enum { TK_INVALID_VALUE = 1, TK_NO_MEMORY = 2, TK_NO_BINARY_FOR_GPU = 209 };

/* Size arithmetic. A result that overflows is TK_HUGE, and stays so. */
#define TK_HUGE INT64_MAX

TK_HELPER bool tk_fits(int64_t a, int64_t b, double result) {
  return a != TK_HUGE && b != TK_HUGE && result > -9e18 && result < 9e18;
}
TK_HELPER int64_t tk_add(int64_t a, int64_t b) {
  return tk_fits(a, b, (double)a + (double)b) ? a + b : TK_HUGE;
}
TK_HELPER int64_t tk_subtract(int64_t a, int64_t b) {
  return tk_fits(a, b, (double)a - (double)b) ? a - b : TK_HUGE;
}
TK_HELPER int64_t tk_multiply(int64_t a, int64_t b) {
  return tk_fits(a, b, (double)a * (double)b) ? a * b : TK_HUGE;
}
TK_HELPER int64_t tk_divide(int64_t a, int64_t b) {
  return !tk_fits(a, b, (double)a) ? TK_HUGE : b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;
}
TK_HELPER int64_t tk_modulo(int64_t a, int64_t b) {
  return b ? tk_subtract(a, tk_multiply(tk_divide(a, b), b)) : 0;
}
TK_HELPER int64_t tk_min(int64_t a, int64_t b) { return !tk_fits(a, b, 0) ? TK_HUGE : a < b ? a : b; }
TK_HELPER int64_t tk_max(int64_t a, int64_t b) { return a > b ? a : b; }

TK_HELPER bool tk_is_size(int64_t size) { return size >= 0 && size <= (int64_t)1 << 48; }
TK_HELPER bool tk_is_extent(int64_t extent) { return extent >= 0 && extent != TK_HUGE; }
TK_HELPER bool tk_is_aligned(const void *data, unsigned bytes) { return (uintptr_t)data % bytes == 0; }

/* A narrow scalar is passed as a float, rounded to nearest even at `dropped` bits fewer. */
TK_HELPER float tk_round(float value, int dropped) {
  uint32_t bits;
  if (value != value) return value;
  memcpy(&bits, &value, sizeof bits);
  bits = (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped << dropped;
  memcpy(&value, &bits, sizeof bits);
  return value;
}
TK_HELPER float tk_bf16(float value) { return tk_round(value, 16); }
TK_HELPER float tk_f16(float value) {
  float size = value < 0 ? -value : value;
  if (size >= 65520) return value * 3e38f;
  if (size == 0 || !(size < 1.0f / 16384)) return tk_round(value, 13);
  volatile float shifted = size + 0.5f; /* floats here are as far apart as f16's subnormals */
  return value < 0 ? -(shifted - 0.5f) : shifted - 0.5f;
}
/* Floats from `spaced` up are as far apart as the type's subnormals, which lie below `normal`. */
TK_HELPER float tk_f8(float value, int dropped, float normal, float spaced, float largest) {
  float size = value < 0 ? -value : value;
  if (size > largest) return value < 0 ? -largest : largest;
  if (size == 0 || !(size < normal)) return tk_round(value, dropped);
  volatile float shifted = size + spaced;
  return value < 0 ? -(shifted - spaced) : shifted - spaced;
}
TK_HELPER float tk_f8e4m3(float value) { return tk_f8(value, 20, 1.0f / 64, 16384, 448); }
TK_HELPER float tk_f8e5m2(float value) { return tk_f8(value, 21, 1.0f / 16384, 128, 57344); }

typedef struct {
  const char *symbol;
  int shared_bytes;
  const unsigned char *cubin; /* null if it is that of the entry before */
} tk_entry;

/* The code for one architecture. Its entries end with a null symbol. */
typedef struct {
  int major, minor;
  bool exact; /* it runs on no later minor version */
  const tk_entry *entries;
} tk_build;

/* Picks the first of `builds` that the current context's GPU runs. */
TK_HELPER int tk_pick(const tk_build *builds, int count, int *picked) {
  int device, major, minor, error;
  if ((error = cuCtxGetDevice(&device)) || (error = cuDeviceGetAttribute(&major, 75, device)) ||
      (error = cuDeviceGetAttribute(&minor, 76, device)))
    return error;
  for (*picked = 0; *picked < count; ++*picked, builds++)
    if (builds->major == major && (builds->exact ? builds->minor == minor : builds->minor <= minor))
      return 0;
  return TK_NO_BINARY_FOR_GPU;
}

TK_HELPER int tk_count_multiprocessors(int *count) {
  int device, error = cuCtxGetDevice(&device);
  return error ? error : cuDeviceGetAttribute(count, 16, device);
}

/* A block for each multiprocessor, in whole clusters, but no more than there is work for. */
TK_HELPER int64_t tk_persistent(int64_t most_blocks, int multiprocessors, int cluster) {
  return tk_min(most_blocks, tk_max(multiprocessors / cluster, 1) * cluster);
}

/* `code` ends with a null. */
TK_HELPER int tk_unload(struct CUmod_st **code) {
  int first_error = 0;
  for (; *code; code++) {
    int error = cuModuleUnload(*code);
    if (!first_error) first_error = error;
  }
  return first_error;
}

TK_HELPER int tk_load(const tk_build *build, struct CUmod_st **code, struct CUfunc_st **functions) {
  int error = 0, count = 0;
  for (const tk_entry *entry = build->entries; entry->symbol && !error; entry++, functions++) {
    struct CUmod_st *loaded;
    if (entry->cubin && !(error = cuModuleLoadData(&loaded, entry->cubin))) code[count++] = loaded;
    if (!error) error = cuModuleGetFunction(functions, code[count - 1], entry->symbol);
    if (!error && entry->shared_bytes) error = cuFuncSetAttribute(*functions, 8, entry->shared_bytes);
  }
  if (error) tk_unload(code);
  return error;
}

typedef struct {
  _Alignas(128) uint64_t opaque[16];
} tk_tensor_map;

/* `dimensions` holds an extent, a stride in bytes, a box and a step for each. */
TK_HELPER int tk_encode(tk_tensor_map *map, int type, int swizzle, int promotion, uintptr_t address,
                        unsigned rank, const int64_t *dimensions) {
  uint64_t extents[5], strides[5];
  unsigned box[5], steps[5];
  memset(map, 0, sizeof *map);
  for (unsigned d = 0; d < rank; d++, dimensions += 4) {
    if (dimensions[0] <= 0) return 0;
    if (dimensions[0] > 0x7fff0000) return TK_INVALID_VALUE;
    extents[d] = (uint64_t)dimensions[0], strides[d] = (uint64_t)dimensions[1];
    box[d] = (unsigned)dimensions[2], steps[d] = (unsigned)dimensions[3];
  }
  return cuTensorMapEncodeTiled((struct CUtensorMap_st *)map, type, rank, (void *)address, extents,
                                strides + 1, box, steps, 0, swizzle, promotion, 0);
}

/* The launches of one call. */
typedef struct {
  struct CUstream_st *stream;
  int driver;
  bool has_started; /* so the last work on the stream is one of them */
} tk_queue;

/* A kernel that `waits` for the launch before it may start early. Before CUDA 12.3, a graph that
   captures the stream has no such edges. */
TK_HELPER int tk_start(struct CUfunc_st *function, int64_t blocks, unsigned threads,
                       unsigned shared_bytes, bool waits, tk_queue *queue, void **arguments) {
  if (blocks <= 0) return 0;
  if (blocks > INT32_MAX) return TK_INVALID_VALUE;
  if (!waits || !queue->has_started || queue->driver < 12030) {
    queue->has_started = true;
    return cuLaunchKernel(function, (unsigned)blocks, 1, 1, threads, 1, 1, shared_bytes,
                          queue->stream, arguments, NULL);
  }
  struct {
    int id;
    _Alignas(8) int value[16];
  } programmatic_stream_serialisation = {6, {1}};
  struct {
    unsigned grid[3], block[3], shared_bytes;
    struct CUstream_st *stream;
    void *attributes;
    unsigned attribute_count;
  } config = {{(unsigned)blocks, 1, 1}, {threads, 1, 1}, shared_bytes, queue->stream,
              &programmatic_stream_serialisation, 1};
  return cuLaunchKernelEx((const struct CUlaunchConfig_st *)&config, function, arguments, NULL);
}
