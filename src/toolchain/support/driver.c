/* The main program of a batch: `program ENTRY...` calls each `void ENTRY(void)`.

   Each program's output starts with the line "@mapsmith begin", on both streams, and on standard
   output ends with "@mapsmith end STATUS MICROSECONDS", where STATUS is a wait status.
   Each gets a process of its own, unless MAPSMITH_INLINE is defined, as for GPUs, whose start-up
   is slow. Then a crash ends this process, and mapsmith starts another with the entries left.
   A process of its own that computes for MAPSMITH_CPU_MICROSECONDS ends by SIGPROF.
   The entry "--" waits for a lock on the file MAPSMITH_TURN, and keeps it for the later ones. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

enum { STACK_BYTES = 64 << 20, STALLED_MICROSECONDS = 2000000 };

extern int mapsmith_failed;

static _Noreturn void exit_with_error(const char *operation) {
  perror(operation);
  fputs("mapsmith driver: cannot continue\n", stderr);
  exit(2);
}

static long get_microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static int print_verdict(void) {
  puts(mapsmith_failed ? "check=fail" : "check=pass");
  return mapsmith_failed != 0;
}

#ifdef MAPSMITH_INLINE
/* A mapping that one program leaks would break the next to use that address, so none is used
   twice: the program is linked with --wrap=free,--wrap=realloc, and each gets a new stack. */
void __wrap_free(void *block) {}

void *__wrap_realloc(void *block, size_t byte_count) {
  size_t old_byte_count = block ? malloc_usable_size(block) : 0;
  void *new_block = malloc(byte_count);
  return new_block && old_byte_count ? memcpy(new_block, block, old_byte_count < byte_count ? old_byte_count : byte_count) : new_block;
}

static int run_entry(void (*entry)(void)) {
  ucontext_t driver, program;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
  getcontext(&program);
  program.uc_link = &driver;
  program.uc_stack.ss_size = STACK_BYTES;
  program.uc_stack.ss_sp = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (program.uc_stack.ss_sp == MAP_FAILED) exit_with_error("mmap");
  makecontext(&program, entry, 0);
  mapsmith_failed = 0;
  swapcontext(&driver, &program);
  return W_EXITCODE(print_verdict(), 0);
}
#else
static int run_entry(void (*entry)(void)) {
  int status;
  pid_t child = fork();
  if (child == 0) {
    const char *limit = getenv("MAPSMITH_CPU_MICROSECONDS");
    long micros = limit ? atol(limit) : 0;
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {micros / 1000000, micros % 1000000}}, NULL);
    entry();
    exit(print_verdict());
  }
  if (child < 0 || waitpid(child, &status, 0) < 0) exit_with_error("fork");
  return status;
}
#endif

/* Waits for the lock on the file MAPSMITH_TURN, and returns its descriptor. The holder updates the
   file's time before each program; if that stops for STALLED_MICROSECONDS, returns -1. */
static int acquire_gpu_lock(void) {
  int lock_file = open(getenv("MAPSMITH_TURN"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  struct stat previous = {0}, now;
  long changed_at = get_microseconds();
  while (flock(lock_file, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK && !fstat(lock_file, &now)) {
    if (memcmp(&now.st_mtim, &previous.st_mtim, sizeof now.st_mtim)) previous = now, changed_at = get_microseconds();
    if (get_microseconds() - changed_at > STALLED_MICROSECONDS) return close(lock_file), -1;
    usleep(2000);
  }
  return lock_file;
}

int main(int argument_count, char **entries) {
  int lock_file = -1;
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (int i = 1; i < argument_count; i++) {
    if (!strcmp(entries[i], "--")) {
      lock_file = acquire_gpu_lock();
      continue;
    }
    if (lock_file >= 0) futimens(lock_file, NULL);
    void (*entry)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, entries[i]);
    if (!entry) exit_with_error(entries[i]);
    fputs("\n@mapsmith begin\n", stderr);
    puts("\n@mapsmith begin");
    long start = get_microseconds();
    int status = run_entry(entry);
    printf("\n@mapsmith end %d %ld\n", status, get_microseconds() - start);
  }
  if (lock_file >= 0) close(lock_file);
  return 0;
}
