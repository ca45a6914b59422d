// A failure is a status plus a message that stays with the thread until its next failure.
#ifndef TKC_BASE_STATUS_H
#define TKC_BASE_STATUS_H

#include "runtime/base/tkc_status.h"

// Sets this thread's message and returns `status`. The arguments may hold the old message.
tk_status fail(tk_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));

const char *failure_message(void);

#define TRY(call)                                                                                  \
  do {                                                                                             \
    tk_status tried = (call);                                                                      \
    if (tried != TK_OK) return tried;                                                              \
  } while (0)

#endif
