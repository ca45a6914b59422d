#include "runtime/cache.h"

#include "runtime/base/arena.h"
#include "runtime/base/text.h"
#include "runtime/call.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum { FORMAT_VERSION = 1, KEY_DIGITS = 32, DEFAULT_MEGABYTES = 256, ABANDONED_SECONDS = 3600 };

// An entry is this and then its contents. A file's name is its key in hex, then a suffix.
typedef struct {
  char magic[4];
  uint32_t version;
  Hash key, checksum;
} Header;

static const char *const suffixes[] = {[CACHE_CUBIN] = ".tkcubin",
                                       [CACHE_NOTE] = ".tknote",
                                       [CACHE_TUNING] = ".tktuned",
                                       [CACHE_TUNING_1] = ".tktuning",
                                       [CACHE_MIGRATED] = ".tkmigrated"};
static const char draft_suffix[] = ".tkdraft-";

static Header header_of(Hash key, const void *contents, size_t size) {
  return (Header){"tkc", FORMAT_VERSION, key, hash_bytes(key, contents, size)};
}

static const char *setting(const char *variable) {
  const char *value = getenv(variable);
  return value && *value ? value : NULL;
}

static bool find_directory(char path[PATH_MAX]) {
  const char *own = setting("TKC_CACHE_DIR"), *all = setting("XDG_CACHE_HOME");
  const char *base = own ? own : all ? all : setting("HOME");
  const char *inside = own ? "" : all ? "/tkc" : "/.cache/tkc";
  return base && snprintf(path, PATH_MAX, "%s%s", base, inside) < PATH_MAX;
}

static bool entry_path(const char *directory, Hash key, const char *suffix, const char *more,
                       char path[PATH_MAX]) {
  return snprintf(path, PATH_MAX, "%s/%016" PRIx64 "%016" PRIx64 "%s%s", directory, key.high,
                  key.low, suffix, more) < PATH_MAX;
}

static uint64_t byte_limit(void) { return megabytes_setting("TKC_CACHE_MB", DEFAULT_MEGABYTES); }

// ---- Reading ----

// An entry is code that will run, so it must be this user's or root's.
static bool is_trusted(const struct stat *file) {
  return S_ISREG(file->st_mode) && !(file->st_mode & S_IWOTH) &&
         (file->st_uid == geteuid() || file->st_uid == 0);
}

static bool read_entry(int file, Hash key, Bytes *contents) {
  struct stat facts;
  Header found;
  if (fstat(file, &facts) || !is_trusted(&facts) || facts.st_size < (off_t)sizeof found)
    return false;
  size_t size = facts.st_size - sizeof found;
  *contents = (Bytes){calloc(size + 1, 1), size};
  struct iovec parts[] = {{&found, sizeof found}, {contents->data, size}};
  if (!contents->data || readv(file, parts, 2) != facts.st_size) return false;
  Header expected = header_of(key, contents->data, size);
  return !memcmp(&found, &expected, sizeof found);
}

bool cache_read(CacheKind kind, Hash key, Bytes *contents) {
  char directory[PATH_MAX], path[PATH_MAX];
  *contents = (Bytes){0};
  if (!find_directory(directory) || !entry_path(directory, key, suffixes[kind], "", path))
    return false;
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return false;
  bool whole = read_entry(file, key, contents);
  if (whole) futimens(file, NULL); // the time of last use, which decides what is trimmed
  close(file);
  if (!whole) {
    free(contents->data);
    *contents = (Bytes){0};
  }
  return whole;
}

bool cache_holds_any(CacheKind kind) {
  char directory[PATH_MAX];
  DIR *folder = find_directory(directory) ? opendir(directory) : NULL;
  if (!folder) return false;
  bool holds = false;
  for (struct dirent *entry; !holds && (entry = readdir(folder));)
    holds = !strcmp(strchrnul(entry->d_name, '.'), suffixes[kind]);
  closedir(folder);
  return holds;
}

// ---- Surveying ----

typedef struct {
  const char *name;
  uint64_t bytes;
  struct timespec used;
  CacheKind kind; // CACHE_KINDS for a draft
} CacheFile;

static bool is_draft(const CacheFile *file) { return file->kind == CACHE_KINDS; }
static bool stays(const CacheFile *file) { return file->kind >= CACHE_TUNING && !is_draft(file); }

typedef struct {
  DIR *folder;
  Arena arena;
  LIST(CacheFile) files;
  uint64_t bytes;
} CacheSurvey;

static tk_status list_files(Arena *arena, void *context) {
  CacheSurvey *survey = context;
  for (struct dirent *entry; (entry = readdir(survey->folder));) {
    const char *name = entry->d_name, *suffix = name + strspn(name, "0123456789abcdef");
    CacheFile file = {0};
    while (file.kind < CACHE_KINDS && strcmp(suffix, suffixes[file.kind]) != 0) file.kind++;
    bool ours = !is_draft(&file) || !strncmp(suffix, draft_suffix, strlen(draft_suffix));
    struct stat facts;
    if (!ours || suffix != name + KEY_DIGITS || fstatat(dirfd(survey->folder), name, &facts, 0))
      continue;
    file.name = JOIN(arena, name);
    file.bytes = facts.st_size;
    file.used = facts.st_mtim;
    survey->bytes += file.bytes;
    PUSH(arena, survey->files, file);
  }
  return TK_OK;
}

// A folder that does not exist is an empty cache. End the survey even if this fails.
static tk_status start_survey(const char *directory, CacheSurvey *survey) {
  *survey = (CacheSurvey){.folder = opendir(directory)};
  if (survey->folder) return arena_run(&survey->arena, list_files, survey);
  return errno == ENOENT ? TK_OK : fail(TK_ERROR_FILE, "cannot read %s: %m", directory);
}

static void end_survey(CacheSurvey *survey) {
  if (survey->folder) closedir(survey->folder);
  arena_free(&survey->arena);
}

static bool remove_file(CacheSurvey *survey, const CacheFile *file) {
  survey->bytes -= file->bytes;
  return !unlinkat(dirfd(survey->folder), file->name, 0) || errno == ENOENT;
}

static int by_last_use(const void *first, const void *second) {
  struct timespec a = ((const CacheFile *)first)->used, b = ((const CacheFile *)second)->used;
  return a.tv_sec != b.tv_sec ? (a.tv_sec > b.tv_sec ? 1 : -1) : (int)(a.tv_nsec - b.tv_nsec);
}

// Removes the oldest files while there are too many bytes, and drafts whose writer died. Tuning
// records cannot be rebuilt, so they stay and do not count.
static void trim(const char *directory) {
  CacheSurvey survey;
  uint64_t limit = byte_limit();
  if (start_survey(directory, &survey) == TK_OK && survey.files.count) {
    qsort(survey.files.items, survey.files.count, sizeof(CacheFile), by_last_use);
    FOR_EACH (file, survey.files) limit += stays(file) ? file->bytes : 0;
    FOR_EACH (file, survey.files)
      if ((survey.bytes > limit && !stays(file)) ||
          (is_draft(file) && file->used.tv_sec < time(NULL) - ABANDONED_SECONDS))
        remove_file(&survey, file);
  }
  end_survey(&survey);
}

static tk_status require_directory(char directory[PATH_MAX]) {
  if (find_directory(directory)) return TK_OK;
  return fail(TK_ERROR_FILE, "there is no cache: set TKC_CACHE_DIR, XDG_CACHE_HOME or HOME");
}

tk_status cache_describe(CacheUse *use) {
  CacheSurvey survey;
  *use = (CacheUse){.byte_limit = byte_limit()};
  TRY(require_directory(use->directory));
  tk_status status = start_survey(use->directory, &survey);
  uint64_t counts[CACHE_KINDS + 1] = {0};
  FOR_EACH (file, survey.files) counts[file->kind]++;
  use->cubins = counts[CACHE_CUBIN];
  use->tunings = counts[CACHE_TUNING];
  if (counts[CACHE_TUNING_1] > counts[CACHE_MIGRATED])
    use->old_tunings = counts[CACHE_TUNING_1] - counts[CACHE_MIGRATED];
  use->bytes = survey.bytes;
  end_survey(&survey);
  return status;
}

tk_status cache_clear(void) {
  char directory[PATH_MAX];
  CacheSurvey survey;
  TRY(require_directory(directory));
  tk_status status = start_survey(directory, &survey);
  FOR_EACH (file, survey.files)
    if (!remove_file(&survey, file))
      status = fail(TK_ERROR_FILE, "cannot remove %s/%s: %m", directory, file->name);
  end_survey(&survey);
  return status;
}

// ---- Writing ----

static void make_directories(char *path) {
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = 0;
    mkdir(path, S_IRWXU);
  }
  mkdir(path, S_IRWXU);
}

// Readers see a whole entry or none, since a draft is renamed only when it is complete. There is
// no fsync: what a power cut spoils fails its checksum.
bool cache_write(CacheKind kind, Hash key, const void *contents, size_t size) {
  char directory[PATH_MAX], draft[PATH_MAX], path[PATH_MAX];
  if (!find_directory(directory) || !entry_path(directory, key, suffixes[kind], "", path) ||
      !entry_path(directory, key, draft_suffix, "XXXXXX", draft))
    return false;
  make_directories(directory);
  int file = mkostemp(draft, O_CLOEXEC);
  if (file < 0) return false;
  Header header = header_of(key, contents, size);
  struct iovec parts[] = {{&header, sizeof header}, {(void *)contents, size}};
  bool written = writev(file, parts, 2) == (ssize_t)(sizeof header + size);
  written = !close(file) && written && !rename(draft, path);
  if (!written) unlink(draft);
  trim(directory);
  return written;
}
