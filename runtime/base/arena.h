// Memory that is freed all at once. Allocation never returns null: when memory runs out, the
// enclosing arena_run returns TK_ERROR_OUT_OF_MEMORY, so the code inside needs no checks.
#ifndef TKC_BASE_ARENA_H
#define TKC_BASE_ARENA_H

#include "runtime/base/status.h"

#include <setjmp.h>
#include <stddef.h>

enum { ARENA_SIZES = 48 };

// A zeroed Arena is empty and ready.
typedef struct {
  struct ArenaBlock *blocks;
  char *next;
  size_t left, total;
  void *returned[ARENA_SIZES]; // for each power of two, a loan that has come back, or null
  jmp_buf *escape;
  tk_status abandoned;
} Arena;

// Runs `work`, which may allocate from `arena` and must hold no other resource while it does.
tk_status arena_run(Arena *arena, tk_status (*work)(Arena *arena, void *context), void *context);

// Leaves the innermost arena_run at once, which returns `status`.
_Noreturn void arena_abandon(Arena *arena, tk_status status);

void arena_free(Arena *arena);

// Zeroed memory.
void *arena_alloc(Arena *arena, size_t bytes) __attribute__((returns_nonnull));
void *arena_copy(Arena *arena, const void *data, size_t bytes) __attribute__((returns_nonnull));

// Working memory that a later loan can reuse. It is not zeroed, and `bytes` is a power of two.
void *arena_lend(Arena *arena, size_t bytes) __attribute__((returns_nonnull));
void arena_take_back(Arena *arena, void *loan, size_t bytes);

#define NEW(arena, Type) ((Type *)arena_alloc(arena, sizeof(Type)))
#define NEW_ARRAY(arena, Type, count) ((Type *)arena_alloc(arena, sizeof(Type) * (size_t)(count)))
#define COPY_ARRAY(arena, items, count) arena_copy(arena, items, (size_t)(count) * sizeof *(items))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

// A growing array in an arena; a zeroed one is empty.
#define LIST(Type)                                                                                 \
  struct {                                                                                         \
    Type *items;                                                                                   \
    int count, capacity;                                                                           \
  }

void *arena_enlarge(Arena *arena, void *items, int count, int *capacity, size_t item_bytes)
    __attribute__((returns_nonnull));

// The item is worked out first, so it may itself push to the list.
#define PUSH(arena, list, ...)                                                                     \
  do {                                                                                             \
    __typeof__(*(list).items) pushed = (__VA_ARGS__);                                              \
    if ((list).count >= (list).capacity)                                                           \
      (list).items =                                                                               \
          arena_enlarge(arena, (list).items, (list).count, &(list).capacity, sizeof(pushed));      \
    (list).items[(list).count++] = pushed;                                                         \
  } while (0)

// Points `item` at each element in turn. The list must not grow meanwhile.
#define FOR_EACH(item, list)                                                                       \
  for (__typeof__(*(list).items) *item = (list).items;                                             \
       (list).count && item < (list).items + (list).count; item++)

#endif
