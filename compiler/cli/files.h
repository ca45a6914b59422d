// Whole files in, and output that appears all together or not at all.
#ifndef TKC_CLI_FILES_H
#define TKC_CLI_FILES_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  char *bytes; // followed by a zero byte
  size_t length;
} FileBytes;

// Reads at most a little over `limit` bytes. "-" is standard input. If that fails, it reports
// why and gives null bytes.
FileBytes read_file(const char *path, size_t limit);

// Whether both paths lead to one regular file.
bool same_file(const char *path, const char *other);

// Makes the folder and its parents. Unless publish_files is called, they go again at exit.
void stage_folder(const char *path);

// Writes `head` then `body` beside `path`, or to standard output if `path` is null or "-".
void stage_file(const char *path, FileBytes head, FileBytes body);

// Gives every staged file its name.
void publish_files(void);

#endif
