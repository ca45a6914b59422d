// confine MEGABYTES COMMAND...: runs the command with a 512 KB stack and that much address space,
// then prints its CPU seconds and peak resident kilobytes. A child of Python would count Python's.
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK_BYTES = 512 << 10, CANNOT_RUN = 127, SIGNALLED = 128 };

static double seconds(struct timeval time) {
  return (double)time.tv_sec + 1e-6 * (double)time.tv_usec;
}

int main(int count, char **words) {
  if (count < 3) return CANNOT_RUN;
  rlim_t space = strtoul(words[1], NULL, 10) << 20;
  pid_t child = fork();
  if (!child) {
    if (!setrlimit(RLIMIT_STACK, &(struct rlimit){STACK_BYTES, STACK_BYTES}) &&
        !setrlimit(RLIMIT_AS, &(struct rlimit){space, space}))
      execv(words[2], words + 2);
    _exit(CANNOT_RUN);
  }
  int status;
  struct rusage used;
  if (child < 0 || wait4(child, &status, 0, &used) < 0) return CANNOT_RUN;
  printf("%.6f %ld\n", seconds(used.ru_utime) + seconds(used.ru_stime), used.ru_maxrss);
  return WIFEXITED(status) ? WEXITSTATUS(status) : SIGNALLED + WTERMSIG(status);
}
