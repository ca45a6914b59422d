#include "runtime/faults.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SECONDS_AT_EXIT = 10 };

// An error that has been taken off its board. A stream has at most one.
typedef struct Report {
  struct Report *next;
  int device;
  uintptr_t stream;
  bool told; // to a caller on another stream
  char message[];
} Report;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // guards the boards too
static Report *reports;
static atomic_int untold;

static void drop(Report **link) {
  Report *report = *link;
  *link = report->next;
  if (!report->told) untold--;
  free(report);
}

static Report **link_to(int device, uintptr_t stream) {
  Report **link = &reports;
  while (*link && ((*link)->device != device || (*link)->stream != stream)) link = &(*link)->next;
  return link;
}

static tk_status keep(int device, uintptr_t stream, const char *message) {
  Report **link = link_to(device, stream);
  if (*link && !(*link)->told) return TK_OK;
  size_t bytes = strlen(message) + 1;
  Report *report = malloc(sizeof *report + bytes);
  if (!report) return out_of_host_memory();
  if (*link) drop(link);
  *report = (Report){.next = *link, .device = device, .stream = stream};
  memcpy(report->message, message, bytes);
  *link = report;
  untold++;
  return TK_OK;
}

// ---- Telling callers ----

static const char own_note[] = "\nnote: this comes from an earlier launch";
static const char foreign_note[] = "\nnote: this comes from a launch on another stream";

static tk_status tell(const Report *report, bool own, bool waited) {
  if (own && waited) return fail(TK_ERROR_BOUNDS, "%s", report->message);
  return fail(TK_ERROR_BOUNDS, "%s%s%s", report->message, own ? own_note : foreign_note,
              waited ? "" : "; the present call has done nothing");
}

bool failure_is_foreign(void) {
  const char *last_line = strrchr(failure_message(), '\n');
  return last_line && !strncmp(last_line, foreign_note, strlen(foreign_note));
}

static tk_status tell_one(int device, const CUstream *stream, bool waited) {
  TRY(boards_drain(keep));
  tk_status status = TK_OK;
  for (Report **link = &reports, *report; (report = *link);) {
    bool own = !stream || report->stream == ANY_STREAM || report->stream == stream_key(*stream);
    if (report->device == device && own && (waited || !report->told)) {
      if (status == TK_OK) status = tell(report, true, waited);
      drop(link);
    } else {
      link = &report->next;
    }
  }
  for (Report *report = reports; report && status == TK_OK; report = report->next)
    if (report->device == device && !report->told) {
      report->told = true;
      untold--;
      status = tell(report, false, waited);
    }
  return status;
}

static tk_status tell_in_turn(int device, const CUstream *stream, bool waited) {
  pthread_mutex_lock(&lock);
  tk_status status = tell_one(device, stream, waited);
  pthread_mutex_unlock(&lock);
  return status;
}

// A fault counts as untold before it leaves its board, so this order misses none.
tk_status faults_before_work(int device, CUstream stream) {
  bool pending = boards_show_fault(device) || untold;
  return pending && driver_is_usable() ? tell_in_turn(device, &stream, false) : TK_OK;
}

tk_status faults_after_wait(int device, const CUstream *stream) {
  return tell_in_turn(device, stream, true);
}

void faults_forget_stream(int device, CUstream stream) {
  pthread_mutex_lock(&lock);
  Report **link = link_to(device, stream_key(stream));
  if (*link && (*link)->told)
    drop(link);
  else if (*link)
    (*link)->stream = ANY_STREAM;
  pthread_mutex_unlock(&lock);
}

// ---- At exit ----

static bool may_fault(int device) {
  pthread_mutex_lock(&lock);
  bool open = boards_are_open(device);
  pthread_mutex_unlock(&lock);
  return open;
}

static void finish_context(CUcontext context) {
  int device;
  if (!context || driver.cuCtxPushCurrent(context)) return;
  if (!driver.cuCtxGetDevice(&device) && may_fault(device)) driver.cuCtxSynchronize();
  driver.cuCtxPopCurrent(&context);
}

// A context that is neither current nor primary may have been destroyed, and cannot be asked.
static void *finish_kernels(void *current) {
  finish_context(current);
  for (int device = 0; device < driver.device_count; device++) {
    unsigned flags;
    int active;
    CUcontext primary;
    if (may_fault(device) && !driver.cuDevicePrimaryCtxGetState(device, &flags, &active) &&
        active && !driver.cuDevicePrimaryCtxRetain(&primary, device))
      finish_context(primary);
  }
  return NULL;
}

// Another thread does the waiting, so that a kernel that never ends cannot keep the process alive.
static void print_untold(void) {
  CUcontext current;
  pthread_t waiter;
  if (!driver_is_usable()) return; // a forked child leaves them to its parent
  if (!driver.cuCtxGetCurrent(&current) && !pthread_create(&waiter, NULL, finish_kernels, current))
    pthread_timedjoin_np(waiter, NULL, &(struct timespec){time(NULL) + SECONDS_AT_EXIT, 0});
  pthread_mutex_lock(&lock);
  boards_drain(keep);
  for (const Report *report = reports; report; report = report->next)
    if (!report->told)
      fprintf(stderr, "tkc: a launch on cuda:%d had a bounds error that nothing took:\n%s\n",
              report->device, report->message);
  pthread_mutex_unlock(&lock);
}

// ---- Boards ----

tk_status faults_open(Context *context, const Plan *plan, FaultBoard **board) {
  static bool prints_at_exit;
  pthread_mutex_lock(&lock);
  if (!prints_at_exit) prints_at_exit = !atexit(print_untold);
  tk_status status = prints_at_exit ? board_open(context, plan, board) : out_of_host_memory();
  pthread_mutex_unlock(&lock);
  return status;
}

void faults_close(FaultBoard *board, bool captured) {
  if (!board || captured || !driver_is_usable()) return;
  pthread_mutex_lock(&lock);
  if (boards_drain(keep) == TK_OK) board_close(board);
  pthread_mutex_unlock(&lock);
}
