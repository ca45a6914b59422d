#include "runtime/fault_board.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// Streams take words only from the first half, so that they cannot leave a new plan without one.
enum { TABLE_WORDS = 1 << 15, STREAM_WORDS = TABLE_WORDS / 2, MOST_STREAMS = 64, NO_WORD = -1 };

typedef int Vector __attribute__((vector_size(4 * sizeof(int))));

typedef union {
  atomic_int words[TABLE_WORDS];
  Vector vectors[TABLE_WORDS / 4];
} Words;

// One for each context, for good. The memory is the process's own, so it outlasts a device's reset.
typedef struct FaultTable {
  struct FaultTable *next;
  Context *context;
  Words *host;
  int *device;
  atomic_int used; // no word from here on has ever had an owner
  int open_boards;
  _Atomic(FaultBoard *) owners[TABLE_WORDS];
} FaultTable;

struct FaultBoard {
  FaultTable *table;
  struct {
    atomic_uintptr_t stream; // the first is ANY_STREAM; in the others, that marks a free lane
    atomic_int word;
  } lanes[MOST_STREAMS];
  int message_count;
  char *messages[]; // its own, since a graph may outlive the plan
};

static _Atomic(FaultTable *) tables; // it only grows, at its head

// ---- Tables ----

static tk_status pin_words(void *argument) {
  FaultTable *table = argument;
  TRY(CU(cuMemHostRegister, table->host, sizeof(Words), CU_MEMHOSTREGISTER_DEVICEMAP));
  tk_status status = CU(cuMemHostGetDevicePointer, (void **)&table->device, table->host, 0);
  return status == TK_OK ? TK_OK : CU_AFTER(status, cuMemHostUnregister, table->host);
}

// The mapping is shared, or a fork would part the host's pages from the device's.
static tk_status find_table(Context *context, FaultTable **found) {
  for (*found = tables; *found; *found = (*found)->next)
    if ((*found)->context == context) return TK_OK;
  FaultTable *table = calloc(1, sizeof *table);
  if (!table) return out_of_host_memory();
  table->host =
      mmap(NULL, sizeof(Words), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  tk_status status =
      table->host == MAP_FAILED ? out_of_host_memory() : outside_capture(pin_words, table);
  if (table->device) { // it is pinned, whatever failed after that
    table->context = context;
    table->next = tables;
    tables = *found = table;
    return status;
  }
  if (table->host != MAP_FAILED) munmap(table->host, sizeof(Words));
  free(table);
  return status;
}

static int claim_word(FaultBoard *board, int limit) {
  FaultTable *table = board->table;
  for (int word = 0; word < limit; word++) {
    FaultBoard *none = NULL;
    if (table->owners[word] || !atomic_compare_exchange_strong(&table->owners[word], &none, board))
      continue;
    int used = table->used;
    while (used <= word && !atomic_compare_exchange_weak(&table->used, &used, word + 1)) continue;
    return word;
  }
  return NO_WORD;
}

// Every launch does this, so it reads many words at once. One that changes meanwhile is seen later.
__attribute__((no_sanitize("thread"))) bool boards_show_fault(int device) {
  Vector seen = {0};
  for (const FaultTable *table = tables; table; table = table->next) {
    if (table->context->device != device) continue;
    const volatile Vector *at = table->host->vectors, *end = at + (table->used + 3) / 4;
    for (; at < end; at += 4) seen |= (at[0] | at[1]) | (at[2] | at[3]);
  }
  return seen[0] | seen[1] | seen[2] | seen[3];
}

bool boards_are_open(int device) {
  for (const FaultTable *table = tables; table; table = table->next)
    if (table->context->device == device && table->open_boards) return true;
  return false;
}

// ---- Boards ----

tk_status board_open(Context *context, const Plan *plan, FaultBoard **opened) {
  FaultTable *table;
  TRY(find_table(context, &table));
  FaultBoard *board = *opened = calloc(1, sizeof *board + plan->fault_count * sizeof(char *));
  if (!board) return out_of_host_memory();
  board->table = table;
  table->open_boards++;
  for (int i = 0; i < MOST_STREAMS; i++) board->lanes[i].word = NO_WORD;
  for (int i = 0; i < plan->fault_count; i++)
    if (!(board->messages[board->message_count++] = strdup(plan->faults[i])))
      return out_of_host_memory();
  board->lanes[0].word = claim_word(board, TABLE_WORDS);
  if (board->lanes[0].word != NO_WORD) return TK_OK;
  return fail(TK_ERROR_OUT_OF_RESOURCES, "too many plans that check bounds are loaded at once");
}

void board_close(FaultBoard *board) {
  for (int i = 0; i < MOST_STREAMS; i++)
    if (board->lanes[i].word != NO_WORD) board->table->owners[board->lanes[i].word] = NULL;
  for (int i = 0; i < board->message_count; i++) free(board->messages[i]);
  board->table->open_boards--;
  free(board);
}

void *board_word(FaultBoard *board, uintptr_t stream) {
  int word = NO_WORD;
  for (int i = 1; i < MOST_STREAMS && stream != ANY_STREAM; i++) {
    uintptr_t holder = board->lanes[i].stream;
    if (!holder && atomic_compare_exchange_strong(&board->lanes[i].stream, &holder, stream)) {
      board->lanes[i].word = claim_word(board, STREAM_WORDS);
      holder = stream;
    }
    if (holder != stream) continue;
    word = board->lanes[i].word;
    break;
  }
  return board->table->device + (word == NO_WORD ? board->lanes[0].word : word);
}

static uintptr_t stream_of(const FaultBoard *board, int word) {
  for (int i = 0; board && i < MOST_STREAMS; i++)
    if (board->lanes[i].word == word) return board->lanes[i].stream;
  return ANY_STREAM;
}

static const char *message_of(const FaultBoard *board, int fault) {
  if (board && fault > 0 && fault <= board->message_count) return board->messages[fault - 1];
  return "a kernel that has since been unloaded went outside a tensor";
}

tk_status boards_drain(tk_status (*keep)(int device, uintptr_t stream, const char *message)) {
  for (FaultTable *table = tables; table; table = table->next)
    for (int word = 0; word < table->used; word++) {
      int fault = table->host->words[word];
      if (!fault) continue;
      const FaultBoard *board = table->owners[word];
      TRY(keep(table->context->device, stream_of(board, word), message_of(board, fault)));
      table->host->words[word] = 0;
    }
  return TK_OK;
}
