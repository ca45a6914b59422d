#include "runtime/base/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// AddressSanitizer sees only whole blocks, unless each allocation ends with a guard.
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { GUARD_BYTES = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
enum { GUARD_BYTES = 0 };
#endif

enum { SMALLEST_BLOCK = 16 << 10, LARGEST_SPARE = 4 << 20 };

struct ArenaBlock {
  struct ArenaBlock *previous;
  alignas(max_align_t) char bytes[];
};

tk_status arena_run(Arena *arena, tk_status (*work)(Arena *arena, void *context), void *context) {
  jmp_buf here, *outer = arena->escape;
  arena->escape = &here;
  if (setjmp(here)) {
    arena->escape = outer;
    return arena->abandoned;
  }
  tk_status status = work(arena, context);
  arena->escape = outer;
  return status;
}

void arena_abandon(Arena *arena, tk_status status) {
  arena->abandoned = status;
  longjmp(*arena->escape, 1);
}

void arena_free(Arena *arena) {
  while (arena->blocks) {
    struct ArenaBlock *block = arena->blocks;
    arena->blocks = block->previous;
    free(block);
  }
  *arena = (Arena){0};
}

static void add_block(Arena *arena, size_t needed) {
  size_t spare = arena->total / 2 < LARGEST_SPARE ? arena->total / 2 : LARGEST_SPARE;
  size_t bytes = needed + spare + SMALLEST_BLOCK;
  struct ArenaBlock *block = needed > PTRDIFF_MAX / 2 ? NULL : calloc(1, sizeof *block + bytes);
  if (!block) arena_abandon(arena, fail(TK_ERROR_OUT_OF_MEMORY, "out of host memory"));
  block->previous = arena->blocks;
  arena->blocks = block;
  arena->next = block->bytes;
  arena->left = bytes / alignof(max_align_t) * alignof(max_align_t);
  arena->total += bytes;
}

void *arena_alloc(Arena *arena, size_t bytes) {
  if (bytes >= arena->left || bytes + GUARD_BYTES >= arena->left) add_block(arena, bytes);
  size_t taken = bytes + GUARD_BYTES + -bytes % alignof(max_align_t);
  char *memory = arena->next;
  arena->next += taken;
  arena->left -= taken;
  ASAN_POISON_MEMORY_REGION(memory + bytes, taken - bytes);
  return memory;
}

void *arena_copy(Arena *arena, const void *data, size_t bytes) {
  void *copy = arena_alloc(arena, bytes);
  return bytes ? memcpy(copy, data, bytes) : copy;
}

void *arena_lend(Arena *arena, size_t bytes) {
  void **returned = &arena->returned[__builtin_ctzl(bytes)], *loan = *returned;
  *returned = NULL;
  return loan ? loan : arena_alloc(arena, bytes);
}

void arena_take_back(Arena *arena, void *loan, size_t bytes) {
  arena->returned[__builtin_ctzl(bytes)] = loan;
}

void *arena_enlarge(Arena *arena, void *items, int count, int *capacity, size_t item_bytes) {
  int larger = count < 2 ? 4 : 2 * count;
  void *moved = arena_alloc(arena, (size_t)larger * item_bytes);
  if (count) memcpy(moved, items, (size_t)count * item_bytes);
  *capacity = larger;
  return moved;
}
