/* Runs the relinked copy of a binary that has the static CUDA runtime, in place of that binary.
 * `builder/relinking` makes and stores the copies. A process that has loaded such a binary starts
 * again before its `main`: as the program's copy, and with the libraries' copies preloaded. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "connection.h"
#include "support.h"

#define STORE_VARIABLE "KERNELGATE_RELINKED"
#define FETCH_VARIABLE "KERNELGATE_FETCH_RELINKED"
/* A process that has been started again finds its own LD_PRELOAD in this variable. */
#define RESTARTED_VARIABLE "KERNELGATE_OWN_PRELOAD"
#define THIS_PROGRAM "/proc/self/exe"

/* Returns the size of the largest section of code, or zero for what is no ELF file. */
static size_t code_size(const char *path) {
  FILE *file = fopen(path, "rbe");
  if (!file) return 0;
  Elf64_Ehdr header;
  Elf64_Shdr section;
  size_t size = 0;
  if (fread(&header, sizeof header, 1, file) && memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
      fseek(file, header.e_shoff, SEEK_SET) == 0) {
    for (int i = 0; i < header.e_shnum && fread(&section, sizeof section, 1, file); i++) {
      if ((section.sh_flags & SHF_EXECINSTR) && section.sh_size > size) size = section.sh_size;
    }
  }
  fclose(file);
  return size;
}

/* Runs a program to its end. The program gets no store, so that it looks for no copies itself. */
static void run_without_store(char *const *arguments) {
  size_t count = 0, kept = 0;
  while (environ[count]) count++;
  char **variables = allocated(calloc(count + 1, sizeof *variables));
  for (char **each = environ; *each; each++) {
    if (!starts_with(*each, STORE_VARIABLE "=")) variables[kept++] = *each;
  }
  pid_t child;
  int error = posix_spawn(&child, arguments[0], NULL, NULL, arguments, variables);
  if (error) fprintf(stderr, "kernelgate: cannot run %s: %s\n", arguments[0], strerror(error));
  while (!error && waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
  free(variables);
}

/* Returns the path of the binary's relinked copy, or NULL if it has none. The caller frees the
 * path. Copies lie in the session's folder, which also holds the device server's socket. */
char *kernelgate_relinked(const char *binary) {
  char *store = getenv(STORE_VARIABLE), *fetch = getenv(FETCH_VARIABLE);
  const char *socket = getenv(SOCKET_VARIABLE);
  if (!store || !fetch || !socket) return NULL;
  AUTO_FREE char *marker = format_text("%s/%024zx.code-size", store, code_size(binary));
  if (access(marker, F_OK)) return NULL;

  AUTO_FREE char *own = realpath(binary, NULL);
  struct stat status;
  if (!own || stat(own, &status)) return NULL;
  char *copy = format_text("%s-%lx-%lx-%lx-%lx/%s", socket, status.st_dev, status.st_ino,
                           status.st_ctim.tv_sec, status.st_ctim.tv_nsec, basename(own));
  if (access(copy, F_OK)) run_without_store((char *[]){fetch, store, own, copy, NULL});
  if (access(copy, F_OK) == 0) return copy;
  free(copy);
  return NULL;
}

static int append_copy(struct dl_phdr_info *library, UNUSED size_t size, void *list) {
  AUTO_FREE char *copy = *library->dlpi_name ? kernelgate_relinked(library->dlpi_name) : NULL;
  if (copy) {
    AUTO_FREE char *before = *(char **)list;
    *(char **)list = format_text("%s:%s", before, copy);
  }
  return 0;
}

static void restore_preload(void) {
  setenv("LD_PRELOAD", getenv(RESTARTED_VARIABLE), true);
  unsetenv(RESTARTED_VARIABLE);
}

/* glibc passes the program's arguments to a constructor. */
__attribute__((constructor)) static void restart_with_copies(UNUSED int count, char **arguments) {
  if (getenv(RESTARTED_VARIABLE)) {
    restore_preload();
    return;
  }
  const char *own_preload = getenv("LD_PRELOAD");
  if (!own_preload || !getenv(STORE_VARIABLE)) return;
  int error_at_start = errno;
  AUTO_FREE char *program = kernelgate_relinked(THIS_PROGRAM);
  AUTO_FREE char *preload = duplicate_text(own_preload);
  dl_iterate_phdr(append_copy, &preload);
  if (program || strcmp(preload, own_preload) != 0) {
    setenv(RESTARTED_VARIABLE, own_preload, true);
    setenv("LD_PRELOAD", preload, true);
    execv(program ? program : THIS_PROGRAM, arguments);
    perror("kernelgate: cannot run this program with the shared CUDA runtime");
    restore_preload();
  }
  errno = error_at_start;
}
