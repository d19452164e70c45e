/* mapsmith's CPU device: separate device memory, and a fence that makes host memory inaccessible
   while a kernel runs. This header connects memory.c and fence.c to the adapter for one OpenMP
   runtime (gcc.c or llvm.c). x86-64 glibc only. */
#ifndef MAPSMITH_DEVICE_H
#define MAPSMITH_DEVICE_H
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { POISON = 0xA5, PAGE_BYTES = 4096 };

/* The addresses from `start` up to, but excluding, `end`. */
struct mapsmith_range { uintptr_t start, end; };

static inline bool mapsmith_contains(struct mapsmith_range range, const void *address) {
  return (uintptr_t)address >= range.start && (uintptr_t)address < range.end;
}

static inline size_t mapsmith_round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

/* ---- memory.c ---- */

/* The address ranges of the executable, of the kernels' code, and of a runtime library that takes
   its device memory from malloc. */
extern struct mapsmith_range mapsmith_program_code, mapsmith_kernel_code, mapsmith_runtime_code;
/* The address ranges reserved for the program's heap and for device memory. */
extern struct mapsmith_range mapsmith_host_arena, mapsmith_device_arena;

/* Returns the address range of the executable or shared library that contains `address`. */
struct mapsmith_range mapsmith_find_object(const void *address);
/* Returns the pages of the host arena that have been allocated so far. */
struct mapsmith_range mapsmith_get_used_heap(void);
void *mapsmith_allocate_device_block(size_t byte_count);
/* Writes "mapsmith device: TEXT" to standard error. Async-signal-safe. */
void mapsmith_print_message(const char *text);
_Noreturn void mapsmith_abort_with_message(const char *text);

/* ---- fence.c ---- */

/* True on the thread that entered a kernel, until the kernel returns. */
extern _Thread_local bool mapsmith_in_kernel;
extern atomic_int mapsmith_running_kernel_count;
/* Whether the program requires unified shared memory, so that kernels work on host memory. */
extern bool mapsmith_shares_memory;
/* The `declare target` variables that kernels share with the host, as (address, size) pairs from
   the first pointer up to the second. The fence lets kernels access them. */
extern void **mapsmith_shared_variables[2];

void mapsmith_init_fence(void);
/* Whether the calling thread executes on behalf of a kernel. */
bool mapsmith_is_device_thread(void);
/* Calls run(copy) with the fence closed. `copy` is a copy of the `byte_count` bytes at `launch`,
   in memory that stays accessible. */
void mapsmith_launch_kernel(void (*run)(void *), const void *launch, size_t byte_count);
/* mapsmith_launch_kernel stops fencing once the host has threads. A protection key on the heap,
   assigned at start-up, still denies access to each thread that calls mapsmith_fence_thread and
   to the threads that it creates. */
void mapsmith_assign_heap_key(void);
void mapsmith_fence_thread(void);

#endif
