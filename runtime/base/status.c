#include "runtime/base/status.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

// The key owns the text, so that it is freed when its thread ends.
static pthread_key_t owner;
static pthread_once_t owner_made = PTHREAD_ONCE_INIT;
static _Thread_local const char *message = "";

static void release(void *text) {
  message = "";
  free(text);
}

static void make_owner(void) { pthread_key_create(&owner, release); }

tk_status fail(tk_status status, const char *format, ...) {
  char *text;
  va_list values;
  va_start(values, format);
  if (vasprintf(&text, format, values) < 0) text = NULL;
  va_end(values);
  pthread_once(&owner_made, make_owner);
  free(pthread_getspecific(owner));
  pthread_setspecific(owner, text);
  message = text ? text : "out of memory";
  return text ? status : TK_ERROR_OUT_OF_MEMORY;
}

const char *failure_message(void) { return message; }
