// Each lane, warp and block runs as far ahead of the next as the barriers let it, so that a missing
// barrier shows in one order or the other.
#include "tests/shim/grid.h"

#include "tests/shim/calls.h"
#include "tests/shim/fiber.h"
#include "tests/shim/matrices.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

enum { WARP = 32, MOST_VARIABLES = 256, LONGEST_SPIN = 100000 };

typedef enum { READY, CONVERGING, AT_WARP, AT_BLOCK, AT_CLUSTER, SPINNING, DONE } State;

typedef struct {
  Fiber *fiber;
  State state;
  unsigned mask;
  int source, line;
  unsigned long long value;
  ShimExchange result;
} Thread;

typedef struct {
  const void *key;
  char *allocation, *start;
  size_t bytes;
} Variable;

typedef struct {
  unsigned long long number;
  Thread threads[MOST_THREADS];
  Variable variables[MOST_VARIABLES];
  int variable_count;
  size_t static_bytes;
} Block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const Grid *grid;
static int thread_count;
static bool reversed;
static const char *problem;
static Block cluster[LARGEST_CLUSTER], *block;
static Thread *thread;
static ShimHost host;

static void wait_as(State state) {
  thread->state = state;
  fiber_pause();
}

// The thread is never resumed.
static void fault(const char *what) {
  problem = what;
  fiber_pause();
}

// Where UndefinedBehaviorSanitizer has trapped.
static void on_trap(int signal) {
  (void)signal;
  fault("a thread did something undefined; TKC_SHIM_EXPLAIN=1 says what, and where");
}

static ShimExchange meet_warp(unsigned mask, unsigned long long value, int source) {
  if (!(mask >> host.lane & 1)) fault("a lane is not in its own mask");
  thread->mask = mask;
  thread->value = value;
  thread->source = source;
  wait_as(AT_WARP);
  return thread->result;
}

// Lanes are free to go their own ways. In one order they always do, and in the other they keep
// together wherever they can.
static unsigned active_lanes(void) {
  if (reversed) return 1U << host.lane;
  wait_as(CONVERGING);
  return thread->result.ballot;
}

static int meet_block(int predicate, int line) {
  thread->value = predicate != 0;
  thread->line = line;
  wait_as(AT_BLOCK);
  return (int)thread->result.value;
}

static void meet_cluster(void) { wait_as(AT_CLUSTER); }

static void yield(void) { wait_as(SPINNING); }

// A variable is no better aligned than it asks to be, and ends where its allocation does.
static char *variable_in(Block *owner, const void *key, size_t bytes, size_t alignment) {
  for (int i = 0; i < owner->variable_count; i++)
    if (owner->variables[i].key == key) return owner->variables[i].start;
  if (key) owner->static_bytes += bytes;
  if (owner->static_bytes > DEFAULT_SHARED_LIMIT ||
      owner->static_bytes + grid->dynamic_bytes > grid->shared_limit)
    fault("a block uses too much shared memory");
  void *allocation;
  if (owner->variable_count == MOST_VARIABLES ||
      posix_memalign(&allocation, alignment < 8 ? 16 : 2 * alignment, alignment + bytes) != 0)
    abort();
  char *start = (char *)allocation + alignment;
  shim_poison(start, bytes);
  owner->variables[owner->variable_count++] = (Variable){key, allocation, start, bytes};
  return start;
}

static void *shared(const void *key, size_t bytes, size_t alignment) {
  if (!key) return variable_in(block, NULL, grid->dynamic_bytes, alignment < 16 ? 16 : alignment);
  return variable_in(block, key, bytes, alignment);
}

static int count_in(const Block *owner, State state) {
  int count = 0;
  for (int i = 0; i < thread_count; i++) count += owner->threads[i].state == state;
  return count;
}

static void *in_block(const volatile void *address, unsigned rank) {
  if (rank >= (unsigned)grid->kernel->cluster) fault("a block's rank is outside the cluster");
  if (count_in(&cluster[rank], DONE) == thread_count)
    fault("shared memory is used after its block has ended");
  for (int i = 0; i < block->variable_count; i++) {
    const Variable *own = &block->variables[i];
    size_t offset = (const char *)address - own->start;
    if (offset < own->bytes)
      return variable_in(&cluster[rank], own->key, own->bytes, own->start - own->allocation) +
             offset;
  }
  fault("an address is not in shared memory");
  return NULL;
}

static ShimDims place_in(ShimDims extent, unsigned long long number) {
  return (ShimDims){number % extent.x, number / extent.x % extent.y, number / extent.x / extent.y};
}

static int nth(int step, int count) { return reversed ? count - 1 - step : step; }

static void run_kernel(void) { grid->kernel->run(&host, grid->arguments); }

static void resume(int number) {
  thread = &block->threads[number];
  host.thread = place_in(grid->threads, number);
  host.lane = number % WARP;
  if (!thread->fiber) thread->fiber = fiber_create(run_kernel);
  if (!fiber_resume(thread->fiber)) thread->state = DONE;
}

// As on a GPU, nobody waits for a lane that has ended, but its value is rubbish.
static bool release_lanes(Thread *lanes, int count, unsigned mask) {
  unsigned present = 0, ballot = 0;
  for (int i = 0; i < count; i++) {
    if (!(mask >> i & 1) || lanes[i].state == DONE) continue;
    if (lanes[i].state != AT_WARP || lanes[i].mask != mask) return false;
    present |= 1U << i;
    ballot |= (unsigned)(lanes[i].value != 0) << i;
  }
  for (int i = 0; i < count; i++) {
    if (!(present >> i & 1)) continue;
    lanes[i].state = READY;
    lanes[i].result.ballot = ballot;
    if (present >> lanes[i].source & 1)
      lanes[i].result.value = lanes[lanes[i].source].value;
    else
      shim_poison(&lanes[i].result.value, sizeof lanes[i].result.value);
  }
  return true;
}

static bool converge(Thread *lanes, int count) {
  unsigned together = 0;
  for (int i = 0; i < count; i++) together |= (unsigned)(lanes[i].state == CONVERGING) << i;
  for (int i = 0; i < count; i++) {
    if (!(together >> i & 1)) continue;
    lanes[i].state = READY;
    lanes[i].result.ballot = together;
  }
  return together;
}

static void run_warp(int first) {
  Thread *lanes = &block->threads[first];
  int count = thread_count - first < WARP ? thread_count - first : WARP;
  for (bool released = true; released && !problem;) {
    for (int step = 0; step < count && !problem; step++)
      if (lanes[nth(step, count)].state == READY) resume(first + nth(step, count));
    released = false;
    for (int i = 0; i < count; i++)
      if (lanes[i].state == AT_WARP) released |= release_lanes(lanes, count, lanes[i].mask);
    if (!released) released = converge(lanes, count);
  }
}

static bool release_block(void) {
  int waiting = count_in(block, AT_BLOCK);
  if (problem || !waiting || waiting + count_in(block, DONE) < thread_count) return false;
  unsigned long long total = 0;
  for (const Thread *each = block->threads; each < block->threads + thread_count; each++) {
    total += each->value;
    if (each->state == DONE || each->line != block->threads[0].line)
      problem = "some threads skipped a __syncthreads";
  }
  for (Thread *each = block->threads; each < block->threads + thread_count; each++) {
    each->state = READY;
    each->result.value = total;
  }
  return true;
}

static void run_block(int rank) {
  int warps = (thread_count + WARP - 1) / WARP;
  block = &cluster[rank];
  host.block = place_in(grid->blocks, block->number);
  host.cluster_rank = rank;
  do {
    for (int step = 0; step < warps; step++) run_warp(WARP * nth(step, warps));
  } while (release_block());
}

static int count_in_cluster(State state) {
  int count = 0;
  for (int rank = 0; rank < grid->kernel->cluster; rank++) count += count_in(&cluster[rank], state);
  return count;
}

static void wake(State state) {
  for (int rank = 0; rank < grid->kernel->cluster; rank++)
    for (int i = 0; i < thread_count; i++)
      if (cluster[rank].threads[i].state == state) cluster[rank].threads[i].state = READY;
}

static void run_cluster(unsigned long long first) {
  int size = grid->kernel->cluster;
  for (int rank = 0; rank < size; rank++) {
    cluster[rank].number = first + rank;
    cluster[rank].static_bytes = 0;
    for (int i = 0; i < thread_count; i++) cluster[rank].threads[i] = (Thread){0};
  }
  for (int spins = 0; !problem;) {
    for (int step = 0; step < size; step++) run_block(nth(step, size));
    int live = size * thread_count - count_in_cluster(DONE);
    if (!live || problem) break;
    if (count_in_cluster(AT_CLUSTER) == live)
      wake(AT_CLUSTER);
    else if (count_in_cluster(SPINNING) && spins++ < LONGEST_SPIN)
      wake(SPINNING);
    else
      problem = "deadlock: every thread is waiting";
  }
  for (Block *each = cluster; each < cluster + size; each++)
    while (each->variable_count) free(each->variables[--each->variable_count].allocation);
}

const char *grid_run(const Grid *launched) {
  pthread_mutex_lock(&lock);
  grid = launched;
  thread_count = (int)(grid->threads.x * grid->threads.y * grid->threads.z);
  reversed = shim_setting("TKC_SHIM_REVERSE", 0);
  problem = NULL;
  host = (ShimHost){.threads = grid->threads,
                    .blocks = grid->blocks,
                    .meet_warp = meet_warp,
                    .active_lanes = active_lanes,
                    .meet_block = meet_block,
                    .meet_cluster = meet_cluster,
                    .yield = yield,
                    .shared = shared,
                    .in_block = in_block,
                    .fault = fault,
                    .dynamic_bytes = grid->dynamic_bytes,
                    .multiply = matrices_multiply,
                    .move_matrices = matrices_move,
                    .move_box = matrices_move_box};
  struct sigaction trap = {.sa_handler = on_trap, .sa_flags = SA_NODEFER}, before;
  sigaction(SIGILL, &trap, &before);
  unsigned long long blocks = 1ULL * grid->blocks.x * grid->blocks.y * grid->blocks.z;
  for (unsigned long long first = 0; first < blocks && !problem; first += grid->kernel->cluster)
    run_cluster(first);
  sigaction(SIGILL, &before, NULL);
  const char *result = problem;
  pthread_mutex_unlock(&lock);
  return result;
}
