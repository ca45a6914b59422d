// What the driver, NVRTC and NVML share: finding their functions, and reporting a failed call.
#ifndef TKC_RUNTIME_CALL_H
#define TKC_RUNTIME_CALL_H

#include "runtime/base/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  const char *function, *file;
  int line;
} CallSite;

#define CALL_SITE(function) (&(const CallSite){#function, __FILE__, __LINE__})

// Leaves the message and `code` with this thread, and returns `status`; or aborts under TKC_ABORT.
tk_status call_failed(const CallSite *site, tk_status status, int code, const char *name,
                      const char *description);

// The code of the call behind this thread's latest failure, or 0 if no call caused it.
int failed_call_code(void);

// Sets `functions[i]` to the function `names[i]` of `library`, which messages call `path`.
tk_status find_functions(void *library, const char *path, const char *const *names, int count,
                         void *functions);

// Whether an environment variable is set to something other than "" or "0".
bool switched_on(const char *variable);

tk_status out_of_host_memory(void);

// The bytes that a variable of the environment gives in MiB, or `otherwise` if it gives no number.
uint64_t megabytes_setting(const char *variable, uint64_t otherwise);

#endif
