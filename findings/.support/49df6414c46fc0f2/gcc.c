/* Makes the CPU device an offload target of libgomp.

   The program is built with -foffload=disable -rdynamic. It acts as the first plugin that libgomp
   loads, and registers the host's copy of each kernel as the device image. Variables in a
   `declare target` directive therefore have no device copy. */
#include "device.h"
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { CAPABILITY_SHARED_MEMORY = 1 << 0, CAPABILITY_OPENMP = 1 << 2, TARGET_TYPE = 5, KERNEL_STACK_BYTES = 16 << 20 };

/* From crtoffloadbegin.o and crtoffloadend.o, which only a GCC configured for offloading has. */
extern void *__offload_func_table[], *__offload_funcs_end[];
extern void *__offload_var_table[], *__offload_vars_end[];
void GOMP_offload_register_ver(unsigned version, const void *host_table, int type, const void *image);

void *dlopen(const char *file, int mode) {
  void *(*next)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
  return next(file && strstr(file, "libgomp-plugin-") ? NULL : file, mode);
}

/* Code that is built with -fsanitize=alignment traps where a GPU would fault. */
static void handle_trap(int signal_number) {
  if (mapsmith_running_kernel_count) mapsmith_print_message("the kernel used a misaligned address");
  signal(signal_number, SIG_DFL);
  raise(signal_number);
}

/* Whether the `declare target` variable at `address` can differ between the host and a device.
   Constants and gfortran's type descriptors cannot. */
static bool needs_device_copy(const char *address) {
  extern char __data_start[];
  Dl_info symbol;
  const char *name = dladdr(address, &symbol) && symbol.dli_sname ? symbol.dli_sname : "";
  return address >= __data_start && !strstr(name, "__vtab_") && !strstr(name, "__def_init_");
}

__attribute__((constructor)) static void register_kernels(void) {
  /* Kernels, variables and indirect functions, each as a start and an end. */
  static void *tables[6] = {__offload_func_table, __offload_funcs_end};
  mapsmith_kernel_code = mapsmith_find_object(register_kernels);
  mapsmith_assign_heap_key();
  signal(SIGILL, handle_trap);
  /* libgomp coalesces small transfers in a buffer from malloc, and copies the gaps between them too. */
  mallopt(M_PERTURB, POISON ^ 0xFF);
  GOMP_offload_register_ver(1 << 16, tables, TARGET_TYPE, tables);
  mapsmith_shared_variables[0] = __offload_var_table;
  mapsmith_shared_variables[1] = __offload_vars_end;
  for (void **entry = mapsmith_shared_variables[0]; entry != mapsmith_shared_variables[1]; entry += 2)
    if (needs_device_copy(entry[0])) {
      mapsmith_print_message("declare target variables stay on the host");
      break;
    }
}

/* libgomp accepts only its own plugin version, which GCC 13 and GCC 14 each incremented. */
unsigned GOMP_OFFLOAD_version(void) {
  if (dlsym(RTLD_DEFAULT, "GOMP_target_map_indirect_ptr")) return 3;
  return dlsym(RTLD_DEFAULT, "omp_in_explicit_task") ? 2 : 1;
}

int GOMP_OFFLOAD_get_num_devices(unsigned requirements) {
  static int query_count;
  return query_count++ == 0;
}

const char *GOMP_OFFLOAD_get_name(void) { return "cpu"; }
const char *GOMP_OFFLOAD_get_uid(int device) { return "mapsmith-cpu"; }
unsigned GOMP_OFFLOAD_get_caps(void) { return CAPABILITY_OPENMP | (mapsmith_shares_memory ? CAPABILITY_SHARED_MEMORY : 0); }
int GOMP_OFFLOAD_get_type(void) { return TARGET_TYPE; }
bool GOMP_OFFLOAD_init_device(int device) { return true; }
bool GOMP_OFFLOAD_fini_device(int device) { return true; }
bool GOMP_OFFLOAD_unload_image(int device, unsigned version, const void *image) { return true; }

int GOMP_OFFLOAD_load_image(int device, unsigned version, const void *image,
                            struct mapsmith_range **entries) {
  void **const *tables = image;
  int kernel_count = tables[1] - tables[0];
  /* From version 2 on, a last entry locates the device's ICVs. An empty one says it has none. */
  *entries = calloc(kernel_count + 1, sizeof **entries);
  for (int i = 0; i < kernel_count; i++)
    (*entries)[i] = (struct mapsmith_range){(uintptr_t)tables[0][i], (uintptr_t)tables[0][i] + 1};
  return kernel_count + (GOMP_OFFLOAD_version() >= 2);
}

void *GOMP_OFFLOAD_alloc(int device, size_t byte_count) { return mapsmith_allocate_device_block(byte_count); }

bool GOMP_OFFLOAD_free(int device, void *block) {
  free(block);
  return true;
}

bool GOMP_OFFLOAD_memset(int device, void *block, int byte, size_t byte_count) {
  memset(block, byte, byte_count);
  return true;
}

bool GOMP_OFFLOAD_dev2dev(int device, void *to, const void *from, size_t byte_count) {
  memmove(to, from, byte_count);
  return true;
}
bool GOMP_OFFLOAD_host2dev(int, void *, const void *, size_t) __attribute__((alias("GOMP_OFFLOAD_dev2dev")));
bool GOMP_OFFLOAD_dev2host(int, void *, const void *, size_t) __attribute__((alias("GOMP_OFFLOAD_dev2dev")));

struct launch {
  void (*kernel)(void *);
  void *data;
};

static void *enter_kernel(void *argument) {
  struct launch *launch = argument;
  mapsmith_fence_thread();
  mapsmith_in_kernel = true;
  launch->kernel(launch->data);
  mapsmith_in_kernel = false;
  return NULL;
}

/* To libgomp a new thread is an initial thread, outside the host's teams and tasks. */
static void run_on_new_thread(void *launch) {
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, KERNEL_STACK_BYTES);
  if (pthread_create(&thread, &attributes, enter_kernel, launch))
    mapsmith_abort_with_message("cannot start a thread: Resource temporarily unavailable");
  pthread_join(thread, NULL);
  pthread_attr_destroy(&attributes);
}

void GOMP_OFFLOAD_run(int device, void (*kernel)(void *), void *data, void **options) {
  struct launch launch = {kernel, data};
  mapsmith_launch_kernel(run_on_new_thread, &launch, sizeof launch);
}
