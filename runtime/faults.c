#include "runtime/faults.h"

// Null and 1 both name the default stream, and 0 marks a free word.
static uintptr_t stream_key(CUstream stream) { return stream ? (uintptr_t)stream : 1; }

static tk_status allocate_words(void *argument) {
  void *words;
  TRY(CU(cuMemHostAlloc, &words, FAULT_WORDS * sizeof(atomic_int),
         CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
  ((FaultBoard *)argument)->words = words;
  return TK_OK;
}

tk_status faults_open(FaultBoard *board, Context *context, const Plan *plan) {
  TRY(outside_capture(allocate_words, board));
  for (int i = 0; i < FAULT_WORDS; i++) atomic_init(&board->words[i], 0);
  board->plan = plan;
  pthread_mutex_lock(&context->lock);
  board->next = context->boards;
  context->boards = board;
  pthread_mutex_unlock(&context->lock);
  return TK_OK;
}

void faults_close(FaultBoard *board, Context *context, bool captured) {
  if (!board->words || !driver_is_usable()) return;
  pthread_mutex_lock(&context->lock);
  FaultBoard **link = &context->boards;
  while (*link && *link != board) link = &(*link)->next;
  if (*link) *link = board->next;
  pthread_mutex_unlock(&context->lock);
  if (!captured) release_in(context, driver.cuMemFreeHost, board->words);
}

atomic_int *faults_word(FaultBoard *board, CUstream stream, bool capturing) {
  uintptr_t key = stream_key(stream);
  for (int i = 1; i < FAULT_WORDS && !capturing; i++) {
    uintptr_t holder = board->streams[i];
    if (!holder && atomic_compare_exchange_strong(&board->streams[i], &holder, key)) holder = key;
    if (holder == key) return &board->words[i];
  }
  return board->words;
}

tk_status faults_collect(Context *context, const CUstream *stream) {
  tk_status status = TK_OK;
  pthread_mutex_lock(&context->lock);
  for (FaultBoard *board = context->boards; board; board = board->next)
    for (int i = 0; i < FAULT_WORDS && (i == 0 || board->streams[i]); i++) {
      if ((i && stream && board->streams[i] != stream_key(*stream)) || !board->words[i]) continue;
      int fault = atomic_exchange(&board->words[i], 0);
      if (status == TK_OK && fault > 0 && fault <= board->plan->fault_count)
        status = fail(TK_ERROR_BOUNDS, "%s", board->plan->faults[fault - 1]);
    }
  pthread_mutex_unlock(&context->lock);
  return status;
}
