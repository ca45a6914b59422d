// How the command reports a fault, and memory that lasts until it exits.
#ifndef TKC_CLI_REPORT_H
#define TKC_CLI_REPORT_H

#include <stddef.h>
#include <tkc.h>

typedef enum { EXIT_FAULT = 1, EXIT_USAGE = 2, EXIT_ENVIRONMENT = 3 } ExitStatus;

// Prints diagnostics on standard error, in colour on a terminal.
void report(const char *diagnostics);

// Prints the library's last error, and gives the exit status that `status` calls for.
ExitStatus report_failure(tk_status status);

// Prints an error, whose later lines may be hints, and exits.
_Noreturn void stop(ExitStatus status, const char *form, ...) __attribute__((format(printf, 2, 3)));

// Reports and exits unless `status` is TK_OK.
void require(tk_status status);

// Zeroed, aligned for any element, and never null.
void *allocate(size_t count, size_t bytes_each) __attribute__((returns_nonnull));
char *format(const char *form, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

#endif
