/* The fence: while a kernel runs, the program's heap, stack and static storage are inaccessible,
   as they are to a discrete GPU. Setting MAPSMITH_FENCE to 0 or to `shared` disables it. */
#include "device.h"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

extern void *__libc_stack_end;
extern char __data_start[], __bss_start[], mapsmith_data_end[], mapsmith_bss_end[];
int omp_get_level(void);
/* Defined by trace.c, which only traced programs link. */
__attribute__((weak)) void mapsmith_trace_kernel_event(void), mapsmith_trace_fault(void *address);

enum { MAX_INSTRUCTION_BYTES = 15 };
enum region { HEAP, STACK, DATA, BSS, REGION_COUNT };

_Thread_local bool mapsmith_in_kernel;
atomic_int mapsmith_running_kernel_count;
bool mapsmith_shares_memory;
void **mapsmith_shared_variables[2];

static struct mapsmith_range regions[REGION_COUNT];
static atomic_bool is_protected[REGION_COUNT];
static atomic_bool is_fence_enabled, in_fenced_launch, has_launched;
static pthread_t main_thread;
/* The protection key of the host heap, or -1 if it has none. */
static int heap_key = -1;

static bool set_access(enum region region, int protection) {
  return !mprotect((void *)regions[region].start, regions[region].end - regions[region].start, protection);
}

static void protect_region(enum region region) {
  is_protected[region] = true;
  set_access(region, PROT_NONE);
}

static bool unprotect_region(enum region region) {
  bool is_accessible = set_access(region, PROT_READ | PROT_WRITE);
  is_protected[region] = false;
  return is_accessible;
}

/* Returns the whole pages between `start` and `end`. */
static struct mapsmith_range get_inner_pages(const void *start, const void *end) {
  uintptr_t first = mapsmith_round_up((uintptr_t)start, PAGE_BYTES);
  uintptr_t last = (uintptr_t)end / PAGE_BYTES * PAGE_BYTES;
  return (struct mapsmith_range){first, first < last ? last : first};
}

/* `stack_padding` is one page in the caller's frame. The protected part of the stack starts in
   it, above every frame that the kernel uses. */
static __attribute__((noinline)) void run_fenced(void (*run)(void *), const void *launch, size_t byte_count,
                                                 char *stack_padding) {
  void *copy = memcpy(__builtin_alloca(byte_count), launch, byte_count);
  regions[HEAP] = mapsmith_get_used_heap();
  regions[STACK] = get_inner_pages(stack_padding, (char *)__libc_stack_end + PAGE_BYTES - 1);
  in_fenced_launch = true;
  for (enum region region = 0; region < REGION_COUNT; region++) protect_region(region);
  run(copy);
  for (enum region region = 0; region < REGION_COUNT; region++) unprotect_region(region);
  in_fenced_launch = false;
}

void mapsmith_launch_kernel(void (*run)(void *), const void *launch, size_t byte_count) {
  if (!atomic_exchange(&has_launched, true)) mapsmith_print_message("offloaded");
  /* Once other host threads exist, host memory must stay accessible to them. */
  if (!pthread_equal(pthread_self(), main_thread) || omp_get_level() > 0) is_fence_enabled = false;
  if (mapsmith_trace_kernel_event) mapsmith_trace_kernel_event();
  mapsmith_running_kernel_count++;
  if (is_fence_enabled) {
    char stack_padding[PAGE_BYTES];
    run_fenced(run, launch, byte_count, stack_padding);
  } else {
    run((void *)launch);
  }
  mapsmith_running_kernel_count--;
  if (mapsmith_trace_kernel_event) mapsmith_trace_kernel_event();
}

/* Threads that already exist would lose access to the heap, so call this before creating any. */
void mapsmith_assign_heap_key(void) {
  struct mapsmith_range heap = mapsmith_host_arena;
  if (is_fence_enabled) heap_key = pkey_alloc(0, 0);
  if (heap_key >= 0) pkey_mprotect((void *)heap.start, heap.end - heap.start, PROT_READ | PROT_WRITE, heap_key);
}

void mapsmith_fence_thread(void) {
  if (heap_key >= 0) pkey_set(heap_key, PKEY_DISABLE_ACCESS);
}

/* A fenced launch starts outside every parallel region, so the threads that are in one belong to
   the kernel. */
static bool is_in_kernel_team(void) { return mapsmith_in_kernel || (in_fenced_launch && omp_get_level() > 0); }

bool mapsmith_is_device_thread(void) { return is_in_kernel_team() || (heap_key >= 0 && pkey_get(heap_key) > 0); }

/* Whether `address` is in static storage that kernels legitimately share with the host: a
   `declare target` variable, or a library's variable (stdout) that the linker has relocated. */
static bool is_shared_variable(const char *address) {
  for (void **entry = mapsmith_shared_variables[0]; entry != mapsmith_shared_variables[1]; entry += 2) {
    /* The top bit of the size marks a `link` variable. */
    size_t byte_count = (uintptr_t)entry[1] & INTPTR_MAX;
    if ((size_t)(address - (char *)entry[0]) < byte_count) return true;
  }
  /* dladdr reads argv[0]. */
  unprotect_region(STACK);
  Dl_info symbol;
  return dladdr(address, &symbol) && symbol.dli_sname && dlsym(RTLD_NEXT, symbol.dli_sname);
}

static void handle_segfault(int signal_number, siginfo_t *fault, void *context) {
  void *address = fault->si_addr;
  void *instruction = (void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  /* GCC's kernels are in the executable, beside the code that the program's own threads run. */
  bool may_be_host_code = in_fenced_launch && mapsmith_contains(mapsmith_program_code, instruction);
  bool in_kernel_code = mapsmith_running_kernel_count && mapsmith_contains(mapsmith_kernel_code, instruction) &&
                        (!may_be_host_code || is_in_kernel_team());
  bool by_kernel = in_kernel_code || mapsmith_in_kernel;
  enum region region = 0;
  while (region < REGION_COUNT && !mapsmith_contains(regions[region], address)) region++;

  if (fault->si_code == SEGV_PKUERR) {
    mapsmith_print_message("the kernel touched host memory");
  } else if (region < REGION_COUNT) {
    /* Libraries keep their own data on the stack and in static storage, so in those regions only
       an access by the kernel's own code is an error. */
    bool is_error = region == HEAP ? by_kernel : in_kernel_code && (region == STACK || !is_shared_variable(address));
    bool is_instruction_fetch = (uintptr_t)address - (uintptr_t)instruction < MAX_INSTRUCTION_BYTES;
    if (is_protected[region] && is_error) {
      mapsmith_print_message("the kernel touched host memory");
    } else if (!is_instruction_fetch && unprotect_region(region)) {
      /* Another thread may have ended the launch since the fault, so `is_protected` does not count. */
      return;
    }
  } else if (mapsmith_contains(mapsmith_device_arena, address)) {
    mapsmith_print_message(by_kernel ? "the kernel touched device memory outside every live block"
                                     : "the host touched device memory outside every live block");
  } else if (by_kernel) {
    mapsmith_print_message("the kernel used an invalid address");
  }
  if (mapsmith_trace_fault) mapsmith_trace_fault(address);
  signal(signal_number, SIG_DFL);
  raise(signal_number);
}

void mapsmith_init_fence(void) {
  const char *setting = getenv("MAPSMITH_FENCE");
  mapsmith_shares_memory = setting && !strcmp(setting, "shared");
  is_fence_enabled = !mapsmith_shares_memory && !(setting && !strcmp(setting, "0"));
  main_thread = pthread_self();
  regions[DATA] = get_inner_pages(__data_start, mapsmith_data_end);
  regions[BSS] = get_inner_pages(__bss_start, mapsmith_bss_end);
  struct sigaction action = {.sa_sigaction = handle_segfault, .sa_flags = SA_SIGINFO};
  sigaction(SIGSEGV, &action, NULL);
}
