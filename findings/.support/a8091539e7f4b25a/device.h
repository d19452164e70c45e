/* mapsmith's CPU device: memory of its own, and a fence around the host's while a kernel runs.
   The functions below join memory.c to the adapter for one OpenMP runtime. x86-64 glibc only. */
#ifndef MAPSMITH_DEVICE_H
#define MAPSMITH_DEVICE_H
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct mapsmith_range {
  uintptr_t start, end;
};

static inline bool mapsmith_within(struct mapsmith_range range, const void *address) {
  return (uintptr_t)address >= range.start && (uintptr_t)address < range.end;
}

/* The code of the kernels, and of a runtime that takes its device memory from malloc. */
extern struct mapsmith_range mapsmith_kernel_code, mapsmith_runtime_code;

/* Set on the thread that enters a kernel, for as long as it runs. */
extern _Thread_local bool mapsmith_in_kernel;

/* The addresses of the executable or library that holds `address`. */
struct mapsmith_range mapsmith_object_at(const void *address);

void *mapsmith_device_alloc(size_t bytes);

/* Calls run(copy), where `copy` holds the `bytes` at `launch` and lies outside the fence. */
void mapsmith_launch(void (*run)(void *), const void *launch, size_t bytes);

/* Writes one line to standard error. Safe in a signal handler. */
void mapsmith_say(const char *text);
#endif
