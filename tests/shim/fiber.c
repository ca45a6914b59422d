#include "tests/shim/fiber.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { STACK_BYTES = 1 << 20, GUARD_BYTES = 64 << 10 };

// The built-in jumps save no signal mask, and sanitizers do not intercept them.
typedef void *Place[5];

struct Fiber {
  Place place;
  bool started;
  void (*work)(void);
  Fiber *next_idle;
};

static Place resumer;
static Fiber *running, *idle;

__attribute__((noinline)) static void jump(Place to) { __builtin_longjmp(to, 1); }

void fiber_pause(void) {
  if (!__builtin_setjmp(running->place)) jump(resumer);
}

static void serve(void) {
  for (;;) {
    running->work();
    running->work = NULL;
    fiber_pause();
  }
}

// A fiber lies just above its own stack.
Fiber *fiber_create(void (*work)(void)) {
  Fiber *fiber = idle;
  if (fiber) {
    idle = fiber->next_idle;
  } else {
    char *stack = mmap(NULL, STACK_BYTES + sizeof *fiber, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED || mprotect(stack, GUARD_BYTES, PROT_NONE) != 0) abort();
    fiber = (Fiber *)(stack + STACK_BYTES);
  }
  fiber->work = work;
  return fiber;
}

__attribute__((noinline)) static void start(void) {
  static ucontext_t context;
  running->started = true;
  getcontext(&context);
  context.uc_stack = (stack_t){.ss_sp = (char *)running - STACK_BYTES, .ss_size = STACK_BYTES};
  makecontext(&context, serve, 0);
  setcontext(&context);
}

bool fiber_resume(Fiber *fiber) {
  running = fiber;
  if (!__builtin_setjmp(resumer)) {
    if (running->started) jump(running->place);
    start();
  }
  if (running->work) return true;
  running->next_idle = idle;
  idle = running;
  return false;
}
