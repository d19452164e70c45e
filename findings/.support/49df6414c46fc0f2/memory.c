/* The CPU device's memory, and the allocator of the program's heap.

   A device block is filled with POISON bytes, ends at an inaccessible page, and becomes
   inaccessible when freed. The program's heap blocks come from one arena, which fence.c can
   protect, and are filled with POISON when allocated and when freed. When an arena is exhausted,
   blocks come from glibc. */
#include "device.h"
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

/* The program's own object file precedes this one on the link line. These page-aligned labels
   therefore end its static storage, and keep the support code's variables outside the fence. */
__asm__(".pushsection .data\n.balign 4096\n"
        ".globl mapsmith_data_end\n.hidden mapsmith_data_end\nmapsmith_data_end: .byte 0\n.popsection\n"
        ".pushsection .bss\n.balign 4096\n"
        ".globl mapsmith_bss_end\n.hidden mapsmith_bss_end\nmapsmith_bss_end: .zero 1\n.popsection");

enum {
  MIN_ALIGNMENT = 16,
  /* Padding between host blocks, so that the end of one is never the start of the next. */
  HOST_PADDING_BYTES = 64,
  /* Each guarded block takes two of the 65,530 mappings that Linux allows a process. */
  MAX_GUARDED_BLOCKS = 8192,
};
static const size_t ARENA_BYTES = (size_t)1 << 34;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
void __libc_free(void *);

struct mapsmith_range mapsmith_program_code, mapsmith_kernel_code, mapsmith_runtime_code;
struct mapsmith_range mapsmith_host_arena, mapsmith_device_arena;

/* Arenas are bump allocators: no address is used twice. */
static atomic_size_t host_used_bytes = PAGE_BYTES, device_used_bytes = PAGE_BYTES;
/* For each page of the device arena, the size of the live block that starts in it. */
static size_t *device_block_sizes;
static atomic_int guarded_block_count;

void mapsmith_print_message(const char *text) {
  struct iovec line[] = {{"mapsmith device: ", 17}, {(void *)text, strlen(text)}, {"\n", 1}};
  if (writev(STDERR_FILENO, line, 3) < 0) return;
}

_Noreturn void mapsmith_abort_with_message(const char *text) {
  mapsmith_print_message(text);
  abort();
}

/* Maps `byte_count` zeroed bytes at `address`, or anywhere if it is null. Returns null on failure. */
static void *map_pages(void *address, size_t byte_count, int protection) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
  void *start = mmap(address, byte_count, protection, flags, -1, 0);
  return start == MAP_FAILED ? NULL : start;
}

static struct mapsmith_range create_arena(int protection) {
  uintptr_t start = (uintptr_t)map_pages(NULL, ARENA_BYTES, protection);
  return (struct mapsmith_range){start, start ? start + ARENA_BYTES : 0};
}

static char *allocate_from_arena(struct mapsmith_range arena, atomic_size_t *used_bytes, size_t byte_count) {
  size_t offset = atomic_fetch_add(used_bytes, byte_count);
  return offset + byte_count <= arena.end - arena.start ? (char *)arena.start + offset : NULL;
}

struct mapsmith_range mapsmith_get_used_heap(void) {
  uintptr_t end = mapsmith_host_arena.start + mapsmith_round_up(host_used_bytes, PAGE_BYTES);
  return (struct mapsmith_range){mapsmith_host_arena.start,
                                 end < mapsmith_host_arena.end ? end : mapsmith_host_arena.end};
}

/* ---- Device blocks ---- */

static size_t *get_device_size_slot(const void *block) {
  return &device_block_sizes[((uintptr_t)block - mapsmith_device_arena.start) / PAGE_BYTES];
}

void *mapsmith_allocate_device_block(size_t byte_count) {
  if (byte_count && byte_count < ARENA_BYTES / 4 && guarded_block_count < MAX_GUARDED_BLOCKS) {
    size_t span = mapsmith_round_up(byte_count, PAGE_BYTES);
    char *pages = allocate_from_arena(mapsmith_device_arena, &device_used_bytes, span + PAGE_BYTES);
    if (pages && mprotect(pages, span, PROT_READ | PROT_WRITE) == 0) {
      char *block = (char *)memset(pages, POISON, span) + span - mapsmith_round_up(byte_count, MIN_ALIGNMENT);
      *get_device_size_slot(block) = byte_count;
      guarded_block_count++;
      return block;
    }
  }
  void *block = __libc_malloc(byte_count);
  return block ? memset(block, POISON, byte_count) : NULL;
}

static bool is_poison(const char *start, const char *end) {
  return start == end || (*start == (char)POISON && !memcmp(start, start + 1, end - start - 1));
}

static void free_device_block(char *block) {
  size_t byte_count = __atomic_exchange_n(get_device_size_slot(block), 0, __ATOMIC_RELAXED);
  if (!byte_count) mapsmith_abort_with_message("a device block was freed twice");
  char *pages = block - (uintptr_t)block % PAGE_BYTES;
  size_t span = mapsmith_round_up(byte_count, PAGE_BYTES);
  if (!is_poison(pages, block) || !is_poison(block + byte_count, pages + span))
    mapsmith_abort_with_message("something wrote outside a device block");
  map_pages(pages, span, PROT_NONE);
  guarded_block_count--;
}

/* ---- Host blocks: the two words before each hold its size and the complement of its size ---- */

/* Returns zeroed memory, unless the arena is exhausted and `alignment` exceeds MIN_ALIGNMENT. */
static void *allocate_host_block(size_t byte_count, size_t alignment) {
  size_t span = HOST_PADDING_BYTES + alignment + mapsmith_round_up(byte_count, MIN_ALIGNMENT);
  bool fits = byte_count < ARENA_BYTES / 4 && alignment < ARENA_BYTES / 4;
  char *start = fits ? allocate_from_arena(mapsmith_host_arena, &host_used_bytes, span) : NULL;
  if (!start)
    return alignment > MIN_ALIGNMENT ? __libc_memalign(alignment, byte_count) : __libc_calloc(1, byte_count);
  size_t *block = (size_t *)mapsmith_round_up((uintptr_t)start + HOST_PADDING_BYTES, alignment);
  block[-2] = byte_count;
  block[-1] = ~byte_count;
  return block;
}

static size_t get_host_block_size(const size_t *block) {
  if (block[-2] != ~block[-1]) mapsmith_abort_with_message("a host block was freed twice or overwritten");
  return block[-2];
}

/* Poisons the block's partial pages, and returns its whole pages to the operating system. */
static void free_host_block(size_t *block) {
  uintptr_t start = mapsmith_round_up((uintptr_t)block, PAGE_BYTES);
  uintptr_t end = ((uintptr_t)block + get_host_block_size(block)) / PAGE_BYTES * PAGE_BYTES;
  block[-1] = block[-2];
  if (start >= end) start = end = (uintptr_t)block;
  memset(block, POISON, start - (uintptr_t)block);
  memset((void *)end, POISON, (uintptr_t)block + block[-2] - end);
  if (start < end) madvise((void *)start, end - start, MADV_DONTNEED);
}

/* ---- The C allocator. The caller's address decides which memory a block comes from. ---- */

enum owner { LIBRARY, HOST, DEVICE };

static enum owner find_owner(const void *caller) {
  if (mapsmith_contains(mapsmith_program_code, caller)) return mapsmith_is_device_thread() ? DEVICE : HOST;
  bool is_device_code =
      mapsmith_contains(mapsmith_kernel_code, caller) || mapsmith_contains(mapsmith_runtime_code, caller);
  return is_device_code ? DEVICE : LIBRARY;
}

static void *allocate_block(enum owner owner, size_t byte_count) {
  if (owner == LIBRARY) return __libc_malloc(byte_count);
  if (owner == DEVICE) return mapsmith_allocate_device_block(byte_count);
  void *block = allocate_host_block(byte_count, MIN_ALIGNMENT);
  return block ? memset(block, POISON, byte_count) : NULL;
}

static void *allocate_aligned_block(const void *caller, size_t alignment, size_t byte_count) {
  if (find_owner(caller) != HOST) return __libc_memalign(alignment, byte_count);
  void *block = allocate_host_block(byte_count, alignment > MIN_ALIGNMENT ? alignment : MIN_ALIGNMENT);
  return block ? memset(block, POISON, byte_count) : NULL;
}

void *malloc(size_t byte_count) { return allocate_block(find_owner(__builtin_return_address(0)), byte_count); }

void *calloc(size_t count, size_t element_bytes) {
  size_t byte_count;
  enum owner owner = find_owner(__builtin_return_address(0));
  if (owner != HOST || __builtin_mul_overflow(count, element_bytes, &byte_count))
    return __libc_calloc(count, element_bytes);
  return allocate_host_block(byte_count, MIN_ALIGNMENT);
}

void *aligned_alloc(size_t alignment, size_t byte_count) {
  return allocate_aligned_block(__builtin_return_address(0), alignment, byte_count);
}

void *memalign(size_t alignment, size_t byte_count) {
  return allocate_aligned_block(__builtin_return_address(0), alignment, byte_count);
}

int posix_memalign(void **result, size_t alignment, size_t byte_count) {
  if (alignment < sizeof(void *) || (alignment & (alignment - 1))) return EINVAL;
  void *block = allocate_aligned_block(__builtin_return_address(0), alignment, byte_count);
  if (!block) return ENOMEM;
  *result = block;
  return 0;
}

char *strdup(const char *text) {
  size_t byte_count = strlen(text) + 1;
  char *copy = allocate_aligned_block(__builtin_return_address(0), MIN_ALIGNMENT, byte_count);
  return copy ? memcpy(copy, text, byte_count) : NULL;
}

void free(void *block) {
  if (mapsmith_contains(mapsmith_device_arena, block)) free_device_block(block);
  else if (mapsmith_contains(mapsmith_host_arena, block)) free_host_block(block);
  else __libc_free(block);
}

void *realloc(void *block, size_t byte_count) {
  if (!block) return allocate_block(find_owner(__builtin_return_address(0)), byte_count);
  bool is_on_device = mapsmith_contains(mapsmith_device_arena, block);
  if (!is_on_device && !mapsmith_contains(mapsmith_host_arena, block)) return __libc_realloc(block, byte_count);
  size_t old_byte_count = is_on_device ? *get_device_size_slot(block) : get_host_block_size(block);
  void *new_block = allocate_block(is_on_device ? DEVICE : HOST, byte_count);
  if (!new_block) return NULL;
  memcpy(new_block, block, old_byte_count < byte_count ? old_byte_count : byte_count);
  free(block);
  return new_block;
}

/* ---- C++'s operator new. The library's operator delete calls free. ---- */

/* Defines the operator with the mangled name NAME. It is weak, so that a program can replace it.
   If no memory is left, the library's operator calls the new-handler and throws. */
#define DEFINE_OPERATOR_NEW(NAME, ALIGNMENT, PARAMETERS, ARGUMENTS)                         \
  __attribute__((weak)) void *NAME PARAMETERS {                                             \
    void *block = allocate_aligned_block(__builtin_return_address(0), ALIGNMENT, size);     \
    return block ? block : ((__typeof__(NAME) *)dlsym(RTLD_NEXT, #NAME))ARGUMENTS;          \
  }
/* Defines the plain, nothrow, aligned and aligned nothrow forms of `new` or `new[]`. */
#define DEFINE_OPERATOR_NEW_FORMS(PREFIX)                                                            \
  DEFINE_OPERATOR_NEW(PREFIX, MIN_ALIGNMENT, (size_t size), (size))                                  \
  DEFINE_OPERATOR_NEW(PREFIX##RKSt9nothrow_t, MIN_ALIGNMENT, (size_t size, void *tag), (size, tag))  \
  DEFINE_OPERATOR_NEW(PREFIX##St11align_val_t, align, (size_t size, size_t align), (size, align))    \
  DEFINE_OPERATOR_NEW(PREFIX##St11align_val_tRKSt9nothrow_t, align,                                  \
                      (size_t size, size_t align, void *tag), (size, align, tag))
DEFINE_OPERATOR_NEW_FORMS(_Znwm)
DEFINE_OPERATOR_NEW_FORMS(_Znam)

/* ---- Start-up ---- */

/* A dl_iterate_phdr callback. If `object` contains the address in query->start, replaces *query
   by the object's address range and stops the iteration. */
static int match_object(struct dl_phdr_info *object, size_t size, void *query) {
  struct mapsmith_range *result = query, range = {UINTPTR_MAX, 0};
  for (int i = 0; i < object->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    uintptr_t start = object->dlpi_addr + segment->p_vaddr;
    if (segment->p_type != PT_LOAD) continue;
    if (start < range.start) range.start = start;
    range.end = start + segment->p_memsz;
  }
  if (!mapsmith_contains(range, (void *)result->start)) return 0;
  *result = range;
  return 1;
}

struct mapsmith_range mapsmith_find_object(const void *address) {
  struct mapsmith_range range = {(uintptr_t)address, 0};
  dl_iterate_phdr(match_object, &range);
  return range;
}

__attribute__((constructor(101))) static void init_device(void) {
  size_t table_bytes = ARENA_BYTES / PAGE_BYTES * sizeof *device_block_sizes;
  device_block_sizes = map_pages(NULL, table_bytes, PROT_READ | PROT_WRITE);
  if (device_block_sizes) mapsmith_device_arena = create_arena(PROT_NONE);
  mapsmith_host_arena = create_arena(PROT_READ | PROT_WRITE);
  /* Without the arenas, programs would pass that a strict device fails. */
  if (!mapsmith_device_arena.start || !mapsmith_host_arena.start) {
    fputs("mapsmith driver: cannot reserve 33 GiB of address space for the CPU device; "
          "raise `ulimit -v`, and check vm.overcommit_memory\n", stderr);
    _exit(2);
  }
  mapsmith_program_code = mapsmith_find_object(init_device);
  mapsmith_init_fence();
  /* Line buffering keeps the output of a program that crashes. */
  setvbuf(stdout, NULL, _IOLBF, 0);
}
