#include "runtime/call.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The code counts for as long as the thread's message holds `headline`, however it is added to.
static _Thread_local struct {
  int code;
  char headline[128];
} latest;

tk_status call_failed(const CallSite *site, tk_status status, int code, const char *name,
                      const char *description) {
  latest.code = code;
  snprintf(latest.headline, sizeof latest.headline, "%s failed with %s (%d) at %s:%d",
           site->function, name ? name : "an unknown error", code, site->file, site->line);
  status = fail(status, "%s: %s", latest.headline, description ? description : "no description");
  if (switched_on("TKC_ABORT")) {
    fprintf(stderr, "tkc: %s\n", failure_message());
    abort();
  }
  return status;
}

int failed_call_code(void) { return strstr(failure_message(), latest.headline) ? latest.code : 0; }

tk_status find_functions(void *library, const char *path, const char *const *names, int count,
                         void *functions) {
  for (int i = 0; i < count; i++) {
    void *function = dlsym(library, names[i]);
    if (!function) return fail(TK_ERROR_LIBRARY, "%s is too old: it lacks %s", path, names[i]);
    memcpy((void **)functions + i, &function, sizeof function);
  }
  return TK_OK;
}

bool switched_on(const char *variable) {
  const char *value = getenv(variable);
  return value && *value && strcmp(value, "0") != 0;
}

tk_status out_of_host_memory(void) { return fail(TK_ERROR_OUT_OF_MEMORY, "out of host memory"); }

uint64_t megabytes_setting(const char *variable, uint64_t otherwise) {
  const char *given = getenv(variable);
  char *end = NULL;
  uint64_t megabytes = given && *given ? strtoull(given, &end, 10) : 0;
  return (end && !*end && megabytes <= UINT32_MAX ? megabytes : otherwise) << 20;
}
