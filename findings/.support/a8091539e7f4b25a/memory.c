/* The CPU device's memory, and the fence around the host's.

   A device block is filled with 0xA5 bytes, ends at an unreadable page, and becomes unreadable
   when freed. While a kernel runs, the program's heap and stack are unreadable, as they are to a
   discrete GPU. Static storage is not fenced, since it shares pages with what kernels may read.
   MAPSMITH_FENCE=0 turns the fence off. When address space runs out, blocks come from glibc. */
#include "device.h"
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <ucontext.h>
#include <unistd.h>

enum {
  PAGE = 4096,
  ALIGNMENT = 16,
  POISON = 0xA5,
  /* Between host blocks, so that the end of one is never the start of the next. */
  GAP = 64,
  /* Each takes two of the 65,530 mappings that Linux allows a process. */
  MAX_GUARDED_BLOCKS = 8192,
};
static const size_t ARENA_BYTES = (size_t)1 << 34;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
void __libc_free(void *);
extern void *__libc_stack_end;
int omp_get_level(void);

/* Addresses are handed out once and never again. */
struct arena {
  struct mapsmith_range range;
  atomic_size_t used;
};

struct mapsmith_range mapsmith_kernel_code, mapsmith_runtime_code;
_Thread_local bool mapsmith_in_kernel;

static struct arena host, device;
static struct mapsmith_range program_code, fenced_stack, fenced_heap;
/* For each page of the device arena, the size of the live block that starts in it. */
static size_t *device_sizes;
static atomic_int guarded_blocks, kernels_running;
static atomic_bool fence_wanted, fence_closed, in_fenced_launch, has_launched;
static pthread_t main_thread;

static size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

void mapsmith_say(const char *text) {
  struct iovec line[] = {{"mapsmith device: ", 17}, {(void *)text, strlen(text)}, {"\n", 1}};
  if (writev(STDERR_FILENO, line, 3) < 0) return;
}

static _Noreturn void fail(const char *text) {
  mapsmith_say(text);
  abort();
}

static void *reserve(void *at, size_t bytes, int access) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
  void *start = mmap(at, bytes, access, flags, -1, 0);
  return start == MAP_FAILED ? NULL : start;
}

static void open_arena(struct arena *arena, int access) {
  uintptr_t start = (uintptr_t)reserve(NULL, ARENA_BYTES, access);
  if (start) arena->range = (struct mapsmith_range){start, start + ARENA_BYTES};
  arena->used = PAGE;
}

static char *take(struct arena *arena, size_t bytes) {
  size_t offset = atomic_fetch_add(&arena->used, bytes);
  bool fits = offset + bytes <= arena->range.end - arena->range.start;
  return fits ? (char *)arena->range.start + offset : NULL;
}

/* ---- Device blocks ---- */

static size_t *device_size(const void *block) {
  return &device_sizes[((uintptr_t)block - device.range.start) / PAGE];
}

void *mapsmith_device_alloc(size_t bytes) {
  if (bytes && bytes < ARENA_BYTES / 4 && guarded_blocks < MAX_GUARDED_BLOCKS) {
    size_t span = round_up(bytes, PAGE);
    char *pages = take(&device, span + PAGE);
    if (pages && mprotect(pages, span, PROT_READ | PROT_WRITE) == 0) {
      char *block = (char *)memset(pages, POISON, span) + span - round_up(bytes, ALIGNMENT);
      *device_size(block) = bytes;
      guarded_blocks++;
      return block;
    }
  }
  void *block = __libc_malloc(bytes);
  return block ? memset(block, POISON, bytes) : NULL;
}

static bool is_poison(const char *start, const char *end) {
  return start == end || (*start == (char)POISON && !memcmp(start, start + 1, end - start - 1));
}

static void device_free(char *block) {
  size_t bytes = __atomic_exchange_n(device_size(block), 0, __ATOMIC_RELAXED);
  if (!bytes) fail("a device block was freed twice");
  char *pages = block - (uintptr_t)block % PAGE;
  size_t span = round_up(bytes, PAGE);
  if (!is_poison(pages, block) || !is_poison(block + bytes, pages + span))
    fail("something wrote outside a device block");
  reserve(pages, span, PROT_NONE);
  guarded_blocks--;
}

/* ---- Host blocks: the two words before each are its size and the complement of that ---- */

static void *host_alloc(size_t bytes, size_t alignment) {
  size_t span = GAP + alignment + round_up(bytes, ALIGNMENT);
  char *start = bytes < ARENA_BYTES / 4 ? take(&host, span) : NULL;
  if (!start) return alignment > ALIGNMENT ? __libc_memalign(alignment, bytes) : __libc_calloc(1, bytes);
  size_t *block = (size_t *)round_up((uintptr_t)start + GAP, alignment);
  block[-2] = bytes;
  block[-1] = ~bytes;
  return block;
}

static size_t host_size(const size_t *block) {
  if (block[-2] != ~block[-1]) fail("a host block was freed twice or overwritten");
  return block[-2];
}

static void host_free(size_t *block) {
  uintptr_t start = round_up((uintptr_t)block, PAGE);
  uintptr_t end = ((uintptr_t)block + host_size(block)) / PAGE * PAGE;
  block[-1] = block[-2];
  if (start < end) madvise((void *)start, end - start, MADV_DONTNEED);
}

/* ---- The C allocator. Who calls it decides whose memory a block is. ---- */

enum owner { LIBRARY, HOST, DEVICE };

static enum owner owner_for(const void *caller) {
  if (mapsmith_within(program_code, caller))
    return mapsmith_in_kernel || in_fenced_launch ? DEVICE : HOST;
  bool on_device =
      mapsmith_within(mapsmith_kernel_code, caller) || mapsmith_within(mapsmith_runtime_code, caller);
  return on_device ? DEVICE : LIBRARY;
}

static void *allocate(enum owner owner, size_t bytes) {
  if (owner == LIBRARY) return __libc_malloc(bytes);
  return owner == HOST ? host_alloc(bytes, ALIGNMENT) : mapsmith_device_alloc(bytes);
}

void *malloc(size_t bytes) { return allocate(owner_for(__builtin_return_address(0)), bytes); }

void *calloc(size_t count, size_t each) {
  size_t bytes;
  enum owner owner = owner_for(__builtin_return_address(0));
  if (owner != HOST || __builtin_mul_overflow(count, each, &bytes)) return __libc_calloc(count, each);
  return host_alloc(bytes, ALIGNMENT);
}

/* flang 23 takes its arrays from here. */
void *aligned_alloc(size_t alignment, size_t bytes) {
  bool on_host = owner_for(__builtin_return_address(0)) == HOST && alignment <= PAGE;
  if (!on_host) return __libc_memalign(alignment, bytes);
  return host_alloc(bytes, alignment > ALIGNMENT ? alignment : ALIGNMENT);
}

void free(void *block) {
  if (mapsmith_within(device.range, block)) device_free(block);
  else if (mapsmith_within(host.range, block)) host_free(block);
  else __libc_free(block);
}

void *realloc(void *block, size_t bytes) {
  if (!block) return allocate(owner_for(__builtin_return_address(0)), bytes);
  bool on_device = mapsmith_within(device.range, block);
  if (!on_device && !mapsmith_within(host.range, block)) return __libc_realloc(block, bytes);
  size_t before = on_device ? *device_size(block) : host_size(block);
  void *moved = allocate(on_device ? DEVICE : HOST, bytes);
  if (!moved) return NULL;
  memcpy(moved, block, before < bytes ? before : bytes);
  free(block);
  return moved;
}

/* ---- The fence ---- */

static void protect(int access) {
  mprotect((void *)fenced_heap.start, fenced_heap.end - fenced_heap.start, access);
  mprotect((void *)fenced_stack.start, fenced_stack.end - fenced_stack.start, access);
}

static void open_fence(void) {
  protect(PROT_READ | PROT_WRITE);
  fence_closed = false;
}

static __attribute__((noinline)) void run_fenced(void (*run)(void *), const void *launch, size_t bytes,
                                                 char *spacer) {
  void *copy = memcpy(__builtin_alloca(bytes), launch, bytes);
  size_t used = host.used < ARENA_BYTES ? round_up(host.used, PAGE) : ARENA_BYTES;
  fenced_heap = (struct mapsmith_range){host.range.start, host.range.start + used};
  fenced_stack = (struct mapsmith_range){round_up((uintptr_t)spacer, PAGE),
                                         round_up((uintptr_t)__libc_stack_end, PAGE)};
  in_fenced_launch = fence_closed = true;
  protect(PROT_NONE);
  run(copy);
  open_fence();
  in_fenced_launch = false;
}

void mapsmith_launch(void (*run)(void *), const void *launch, size_t bytes) {
  if (!atomic_exchange(&has_launched, true)) mapsmith_say("offloaded");
  /* Once other host threads are at work, the host's memory must stay open to them. */
  if (!pthread_equal(pthread_self(), main_thread) || omp_get_level() > 0) fence_wanted = false;
  kernels_running++;
  if (fence_wanted) {
    /* The fence starts at a page boundary inside this, above every frame that the kernel uses. */
    char spacer[PAGE];
    run_fenced(run, launch, bytes, spacer);
  } else {
    run((void *)launch);
  }
  kernels_running--;
}

static void on_fault(int number, siginfo_t *fault, void *context) {
  static _Thread_local void *last_excused;
  void *address = fault->si_addr;
  void *instruction = (void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  bool in_kernel_code = kernels_running && mapsmith_within(mapsmith_kernel_code, instruction);
  bool by_kernel = in_kernel_code || mapsmith_in_kernel;
  bool on_heap = mapsmith_within(fenced_heap, address);
  if (on_heap || mapsmith_within(fenced_stack, address)) {
    /* Libraries keep data of their own on the stack, so there only the kernel's own code counts. */
    if (fence_closed && (on_heap ? by_kernel : in_kernel_code)) {
      mapsmith_say("the kernel touched host memory");
    } else if (fence_closed || address != last_excused) {
      last_excused = address;
      open_fence();
      return;
    }
  } else if (mapsmith_within(device.range, address)) {
    mapsmith_say(by_kernel ? "the kernel touched device memory outside every live block"
                           : "the host touched device memory outside every live block");
  } else if (by_kernel) {
    mapsmith_say("the kernel used an invalid address");
  }
  signal(number, SIG_DFL);
  raise(number);
}

/* ---- Start-up ---- */

static int find_object(struct dl_phdr_info *object, size_t size, void *wanted) {
  struct mapsmith_range *result = wanted, range = {UINTPTR_MAX, 0};
  for (int i = 0; i < object->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    uintptr_t start = object->dlpi_addr + segment->p_vaddr;
    if (segment->p_type != PT_LOAD) continue;
    if (start < range.start) range.start = start;
    range.end = start + segment->p_memsz;
  }
  if (!mapsmith_within(range, (void *)result->start)) return 0;
  *result = range;
  return 1;
}

struct mapsmith_range mapsmith_object_at(const void *address) {
  struct mapsmith_range range = {(uintptr_t)address, 0};
  dl_iterate_phdr(find_object, &range);
  return range;
}

__attribute__((constructor(101))) static void start_device(void) {
  device_sizes = reserve(NULL, ARENA_BYTES / PAGE * sizeof *device_sizes, PROT_READ | PROT_WRITE);
  if (device_sizes) open_arena(&device, PROT_NONE);
  open_arena(&host, PROT_READ | PROT_WRITE);
  program_code = mapsmith_object_at(start_device);
  main_thread = pthread_self();
  const char *fence = getenv("MAPSMITH_FENCE");
  fence_wanted = host.range.start && !(fence && !strcmp(fence, "0"));
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
  sigaction(SIGSEGV, &action, NULL);
  /* What a program printed must survive its crash. */
  setvbuf(stdout, NULL, _IOLBF, 0);
}
