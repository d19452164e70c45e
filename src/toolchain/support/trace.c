/* Logs the device data environment of a traced program, for comparison with the model.

   The program registers sample locations (probes) with mapsmith_watch, and calls mapsmith_mark at
   each construct boundary. The state is read through the standard device memory routines, so this
   works on any device. The CPU devices also report the start and end of each kernel, and faults.
   The executable is linked with --wrap for the runtimes' entry points, which logs each map list.

   Each record is one line on standard error. Addresses and bytes are hexadecimal.
     @trace watch PROBE ADDRESS
     @trace state PROBE DEVICE_ADDRESS HOST_BYTES DEVICE_BYTES   only if it has changed
     @trace mark BOUNDARY                                        after the boundary's states
     @trace list                                                 a call of the runtime
     @trace gomp ADDRESS SIZE KIND
     @trace llvm BASE ADDRESS SIZE TYPE
     @trace mapper ADDRESS SIZE                                  its components follow later
     @trace omitted                                              the list has more entries
     @trace fault ADDRESS */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define WEAK __attribute__((weak))

enum {
  MAX_PROBES = 1024,
  MAX_PROBE_BYTES = 16,
  /* Past the first limit, only entries that contain a probe are logged. */
  MAX_UNFILTERED_ENTRIES = 128,
  MAX_ENTRIES = 1024,
  GOMP_MAP_USE_DEVICE_PTR = 14,
};

struct state {
  char *device_address;
  unsigned char host_bytes[MAX_PROBE_BYTES], device_bytes[MAX_PROBE_BYTES];
};

static struct probe {
  char *address;
  size_t byte_count;
  bool is_logged;
  struct state state;
} probes[MAX_PROBES];
static int probe_count;
/* The boundary that the CPU device's next kernel event stands for, or 0 to ignore the event. */
static int kernel_boundary, remaining_kernel_events;
static _Thread_local int entry_count;

int omp_get_default_device(void), omp_get_initial_device(void);
WEAK void *omp_get_mapped_ptr(const void *address, int device);
WEAK int omp_target_is_present(const void *address, int device);
WEAK int omp_target_memcpy(void *, const void *, size_t, size_t, size_t, int, int);
WEAK void GOMP_target_end_data(void);
WEAK void __real_GOMP_target_data_ext(int, size_t, void **, size_t *, unsigned short *);

static __attribute__((format(printf, 1, 2))) void write_record(const char *format, ...) {
  char line[160] = "\n@trace ";
  va_list arguments;
  va_start(arguments, format);
  int length = 8 + vsnprintf(line + 8, sizeof line - 9, format, arguments);
  va_end(arguments);
  line[length++] = '\n';
  if (write(STDERR_FILENO, line, length) < 0) return;
}

/* ---- The device data environment ---- */

static char *translate_address(char *address, int device) {
  if (omp_get_mapped_ptr) return omp_get_mapped_ptr(address, device);
  /* GCC 12 lacks omp_get_mapped_ptr. This is its code for `target data use_device_ptr`. */
  if (!__real_GOMP_target_data_ext || !omp_target_is_present(address, device)) return NULL;
  void *translated = address;
  __real_GOMP_target_data_ext(device, 1, &translated, &(size_t){0}, &(unsigned short){GOMP_MAP_USE_DEVICE_PTR});
  GOMP_target_end_data();
  return translated;
}

/* Returns the device address of `probe`, or null unless all its bytes are present. */
static char *find_device_copy(const struct probe *probe, int device) {
  char *start = translate_address(probe->address, device);
  return start && translate_address(probe->address + probe->byte_count - 1, device) ? start : NULL;
}

static void format_bytes(char *text, const unsigned char *bytes, size_t byte_count) {
  for (size_t i = 0; i < byte_count; i++) sprintf(text + 2 * i, "%02x", bytes[i]);
}

static void log_boundary(int boundary) {
  /* A query before the first construct would initialize the device in that construct's place. */
  int device = boundary ? omp_get_default_device() : 0;
  for (int i = 0; i < probe_count; i++) {
    struct probe *probe = &probes[i];
    if (!probe->address) continue;
    struct state state = {boundary ? find_device_copy(probe, device) : NULL};
    memcpy(state.host_bytes, probe->address, probe->byte_count);
    if (state.device_address)
      omp_target_memcpy(state.device_bytes, state.device_address, probe->byte_count, 0, 0,
                        omp_get_initial_device(), device);
    if (probe->is_logged && !memcmp(&state, &probe->state, sizeof state)) continue;
    char host_text[2 * MAX_PROBE_BYTES + 1], device_text[2 * MAX_PROBE_BYTES + 1];
    format_bytes(host_text, state.host_bytes, probe->byte_count);
    format_bytes(device_text, state.device_bytes, probe->byte_count);
    write_record("state %x %lx %s %s", i, (uintptr_t)state.device_address, host_text, device_text);
    probe->state = state;
    probe->is_logged = true;
  }
  write_record("mark %x", boundary);
}

/* Starts a program's trace. On a GPU, several programs share a process. */
void mapsmith_begin_trace(void) {
  memset(probes, 0, probe_count * sizeof *probes);
  probe_count = remaining_kernel_events = 0;
}

/* Registers the `byte_count` bytes at `address` as probe `index`. */
void mapsmith_watch(int index, intptr_t address, int byte_count) {
  probes[index] = (struct probe){(char *)address, byte_count};
  if (index >= probe_count) probe_count = index + 1;
  write_record("watch %x %lx", index, address);
}

/* Fortran cannot take the address of a pointer or allocatable component. It starts at the word of
   the `parent_bytes` bytes at `parent` that holds `target`. */
void mapsmith_watch_component(int index, intptr_t parent, int parent_bytes, intptr_t target, int byte_count) {
  for (intptr_t word = parent; word + byte_count <= parent + parent_bytes; word += sizeof word)
    if (*(intptr_t *)word == target) return mapsmith_watch(index, word, byte_count);
}

/* Logs the state at `boundary`. If `precedes_kernel`, the next two boundaries are the start and
   the end of the next kernel. */
void mapsmith_mark(int boundary, int precedes_kernel) {
  kernel_boundary = boundary + 1;
  remaining_kernel_events = precedes_kernel ? 2 : 0;
  log_boundary(boundary);
}

/* The CPU devices call these two. */
void mapsmith_trace_kernel_event(void) {
  if (!remaining_kernel_events) return;
  remaining_kernel_events--;
  log_boundary(kernel_boundary++);
}

void mapsmith_trace_fault(void *address) { write_record("fault %lx", (uintptr_t)address); }

/* ---- Map lists ---- */

static void begin_list(void) {
  entry_count = 0;
  write_record("list");
}

static bool should_log_entry(const char *address, size_t byte_count) {
  bool is_relevant = entry_count < MAX_UNFILTERED_ENTRIES;
  for (int i = 0; i < probe_count && !is_relevant; i++)
    is_relevant = (size_t)(probes[i].address - address) < byte_count;
  if (is_relevant && entry_count++ == MAX_ENTRIES) write_record("omitted");
  return is_relevant && entry_count <= MAX_ENTRIES;
}

static void log_gomp_list(size_t count, void **addresses, size_t *sizes, unsigned short *kinds) {
  begin_list();
  /* The size of an attachment is its bias, which may be 0. */
  for (size_t i = 0; i < count; i++)
    if (should_log_entry(addresses[i], sizes[i] ? sizes[i] : 1))
      write_record("gomp %lx %zx %x", (uintptr_t)addresses[i], sizes[i], kinds[i]);
}

static void log_llvm_entry(void *base, void *address, int64_t size, int64_t type) {
  if (should_log_entry(address, size))
    write_record("llvm %lx %lx %lx %lx", (uintptr_t)base, (uintptr_t)address, size, type);
}

/* An entry with a mapper is replaced by the components that the mapper pushes. */
static void log_llvm_list(int count, void **bases, void **addresses, int64_t *sizes, int64_t *types,
                          void **mappers) {
  begin_list();
  for (int i = 0; i < count; i++)
    if (mappers && mappers[i]) write_record("mapper %lx %lx", (uintptr_t)addresses[i], sizes[i]);
    else log_llvm_entry(bases[i], addresses[i], sizes[i], types[i]);
}

/* Defines the wrapper of the entry point NAME, which runs LOG first. Everything is weak, because
   an executable uses the entry points of one runtime only. */
#define WRAP(RESULT, NAME, PARAMETERS, ARGUMENTS, LOG) \
  WEAK RESULT __real_##NAME PARAMETERS;                \
  WEAK RESULT __wrap_##NAME PARAMETERS {               \
    LOG;                                               \
    return __real_##NAME ARGUMENTS;                    \
  }

#define GOMP_LIST size_t count, void **addresses, size_t *sizes, unsigned short *kinds
#define GOMP_ARGUMENTS count, addresses, sizes, kinds
#define WRAP_GOMP_TASK(NAME)                                                    \
  WRAP(void, NAME, (int device, GOMP_LIST, unsigned flags, void **dependences), \
       (device, GOMP_ARGUMENTS, flags, dependences), log_gomp_list(GOMP_ARGUMENTS))
WRAP_GOMP_TASK(GOMP_target_enter_exit_data)
WRAP_GOMP_TASK(GOMP_target_update_ext)
WRAP(void, GOMP_target_data_ext, (int device, GOMP_LIST), (device, GOMP_ARGUMENTS), log_gomp_list(GOMP_ARGUMENTS))
WRAP(void, GOMP_target_ext, (int device, void *kernel, GOMP_LIST, unsigned flags, void **dependences, void **options),
     (device, kernel, GOMP_ARGUMENTS, flags, dependences, options), log_gomp_list(GOMP_ARGUMENTS))

#define LLVM_LIST \
  void *location, int64_t device, int32_t count, void **bases, void **addresses, int64_t *sizes, int64_t *types, \
      void *names, void **mappers
#define LLVM_ARGUMENTS location, device, count, bases, addresses, sizes, types, names, mappers
#define LOG_LLVM_LIST log_llvm_list(count, bases, addresses, sizes, types, mappers)
#define WRAP_LLVM_DATA(ACTION)                                                                           \
  WRAP(void, __tgt_target_data_##ACTION##_mapper, (LLVM_LIST), (LLVM_ARGUMENTS), LOG_LLVM_LIST)          \
  WRAP(void, __tgt_target_data_##ACTION##_nowait_mapper,                                                 \
       (LLVM_LIST, int32_t count1, void *dependences1, int32_t count2, void *dependences2),              \
       (LLVM_ARGUMENTS, count1, dependences1, count2, dependences2), LOG_LLVM_LIST)
WRAP_LLVM_DATA(begin)
WRAP_LLVM_DATA(end)
WRAP_LLVM_DATA(update)

/* The start of libomptarget's KernelArgsTy. */
struct kernel_arguments {
  uint32_t version, count;
  void **bases, **addresses;
  int64_t *sizes, *types;
  void *names, **mappers;
};
WRAP(int, __tgt_target_kernel,
     (void *location, int64_t device, int32_t teams, int32_t threads, void *region, struct kernel_arguments *list),
     (location, device, teams, threads, region, list),
     log_llvm_list(list->count, list->bases, list->addresses, list->sizes, list->types, list->mappers))
WRAP(void, __tgt_push_mapper_component,
     (void *handle, void *base, void *address, int64_t size, int64_t type, void *name),
     (handle, base, address, size, type, name), log_llvm_entry(base, address, size, type))
