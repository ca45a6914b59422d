#include "compiler/cli/files.h"

#include "compiler/cli/report.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// A file that waits for its name, or a new folder, which has no `final`.
typedef struct StagedFile {
  struct StagedFile *previous;
  const char *path, *final;
} StagedFile;

static StagedFile *staged;

static FileBytes read_all(FILE *file, size_t limit) {
  struct stat about;
  if (fstat(fileno(file), &about)) return (FileBytes){0};
  size_t room = ((size_t)about.st_size < limit ? (size_t)about.st_size : limit) + BUFSIZ;
  FileBytes all = {0};
  for (bool more = true; more; room *= 2) {
    char *larger = allocate(room + 1, 1);
    if (all.length) memcpy(larger, all.bytes, all.length);
    all.bytes = larger;
    all.length += fread(larger + all.length, 1, room - all.length, file);
    more = all.length == room && all.length <= limit;
  }
  return ferror(file) ? (FileBytes){0} : all;
}

FileBytes read_file(const char *path, size_t limit) {
  FILE *file = strcmp(path, "-") ? fopen(path, "rb") : stdin;
  FileBytes all = file ? read_all(file, limit) : (FileBytes){0};
  if (!all.bytes) report(format("tkc: error: cannot read %s: %s", path, strerror(errno)));
  if (file && file != stdin) fclose(file);
  return all;
}

bool same_file(const char *path, const char *other) {
  struct stat a, b;
  return !stat(path, &a) && !stat(other, &b) && S_ISREG(a.st_mode) && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

static void remove_staged(void) {
  for (; staged; staged = staged->previous) remove(staged->path);
}

static void remember(const char *path, const char *final) {
  if (!staged) atexit(remove_staged);
  StagedFile *entry = allocate(1, sizeof *entry);
  *entry = (StagedFile){staged, path, final};
  staged = entry;
}

static _Noreturn void cannot_write(const char *path) {
  stop(EXIT_ENVIRONMENT, "cannot write %s: %s", path, strerror(errno));
}

void stage_folder(const char *path) {
  for (int end = 1; path[end - 1]; end++) {
    if (path[end] && path[end] != '/') continue;
    const char *folder = format("%.*s", end, path);
    if (mkdir(folder, 0777) == 0)
      remember(folder, NULL);
    else if (errno != EEXIST)
      cannot_write(folder);
  }
}

// A device or a pipe is written in place. A file keeps its mode, and a link its target.
static FILE *open_staged(const char *path) {
  struct stat old;
  bool exists = stat(path, &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) return fopen(path, "wb");
  char *real = realpath(path, NULL);
  const char *final = format("%s", real ? real : path);
  free(real);
  const char *temporary = format("%s.%d.part", final, (int)getpid());
  FILE *file = fopen(temporary, "wbx");
  if (file) remember(temporary, final);
  if (file && exists) fchmod(fileno(file), old.st_mode);
  return file;
}

static bool put(FileBytes part, FILE *file) {
  return !part.length || fwrite(part.bytes, 1, part.length, file) == part.length;
}

void stage_file(const char *path, FileBytes head, FileBytes body) {
  bool named = path && strcmp(path, "-") != 0;
  FILE *file = named ? open_staged(path) : stdout;
  if (!file || !put(head, file) || !put(body, file) || (named ? fclose(file) : fflush(file)))
    cannot_write(named ? path : "standard output");
}

void publish_files(void) {
  for (; staged; staged = staged->previous)
    if (staged->final && rename(staged->path, staged->final)) cannot_write(staged->final);
}
