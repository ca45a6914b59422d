#include "tests/shim/calls.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALLOCATION_ALIGNMENT = 256 };

typedef struct Held {
  struct Held *next;
  void *handle;
} Held;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Held *held[SHIM_RESOURCE_KINDS];

static _Atomic long calls, until_failure;
static char failing_function[64];
static int failing_code;
static const char *_Atomic failed_call;

void shim_fail(const char *function, long nth, int code) {
  snprintf(failing_function, sizeof failing_function, "%s", function ? function : "");
  failing_code = code;
  failed_call = NULL;
  until_failure = nth;
}

// TKC_SHIM_FAIL is "NTH:CODE" or "NTH:CODE:FUNCTION".
__attribute__((constructor)) static void fail_as_the_environment_asks(void) {
  char *rest = getenv("TKC_SHIM_FAIL");
  if (!rest) return;
  long nth = strtol(rest, &rest, 10);
  int code = (int)strtol(rest + (*rest == ':'), &rest, 10);
  shim_fail(rest + (*rest == ':'), nth, code);
}

const char *shim_failed_call(void) { return failed_call; }

long shim_calls(void) { return calls; }

int shim_enter(const char *function) {
  calls++;
  if (until_failure <= 0 || strncmp(function, failing_function, strlen(failing_function)) != 0 ||
      --until_failure != 0)
    return 0;
  failed_call = function;
  return failing_code;
}

// The size is exact, so that AddressSanitizer sees an overrun of one byte.
void *shim_acquire(ShimResource kind, size_t bytes) {
  Held *entry = malloc(sizeof *entry);
  if (!entry || posix_memalign(&entry->handle, ALLOCATION_ALIGNMENT, bytes) != 0) abort();
  void *handle = memset(entry->handle, 0, bytes);
  pthread_mutex_lock(&lock);
  entry->next = held[kind];
  held[kind] = entry;
  pthread_mutex_unlock(&lock);
  return handle;
}

static Held **find(ShimResource kind, const void *handle) {
  Held **link = &held[kind];
  while (*link && (*link)->handle != handle) link = &(*link)->next;
  return link;
}

int shim_release(const char *function, ShimResource kind, void *handle) {
  int code = shim_enter(function);
  pthread_mutex_lock(&lock);
  Held **link = find(kind, handle), *entry = *link;
  if (entry) *link = entry->next;
  pthread_mutex_unlock(&lock);
  if (!entry) return kind <= SHIM_HOST_MEMORY ? INVALID_VALUE : INVALID_HANDLE;
  free(entry->handle);
  free(entry);
  return code;
}

bool shim_holds(ShimResource kind, const void *handle) {
  pthread_mutex_lock(&lock);
  bool holds = *find(kind, handle);
  pthread_mutex_unlock(&lock);
  return holds;
}

int shim_live(ShimResource kind) {
  int count = 0;
  pthread_mutex_lock(&lock);
  for (const Held *entry = held[kind]; entry; entry = entry->next) count++;
  pthread_mutex_unlock(&lock);
  return count;
}

int shim_setting(const char *name, int otherwise) {
  const char *value = getenv(name);
  return value ? atoi(value) : otherwise;
}

bool shim_explains(void) { return shim_setting("TKC_SHIM_EXPLAIN", 0); }

void shim_poison(void *memory, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) ((unsigned char *)memory)[i] = i % 2 ? 0x7f : 0xff;
}
