/* Makes the CPU device an offload target of libgomp.

   The program is built with -foffload=disable -rdynamic. It poses as the first plugin that libgomp
   asks for, and registers the host's copy of each kernel as the device image. Variables in a
   `declare target` directive therefore have no device copy. */
#include "device.h"
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { CAPABILITY_OPENMP = 1 << 2, TARGET_TYPE = 5, KERNEL_STACK_BYTES = 16 << 20 };

/* From crtoffloadbegin.o and crtoffloadend.o, which only a GCC configured for offloading has. */
extern void *__offload_func_table[], *__offload_funcs_end[];
extern void *__offload_var_table[], *__offload_vars_end[];
void GOMP_offload_register_ver(unsigned version, const void *host_table, int type, const void *image);

void *dlopen(const char *file, int mode) {
  void *(*next)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
  return next(file && strstr(file, "libgomp-plugin-") ? NULL : file, mode);
}

/* Code that is built with -fsanitize=alignment traps where a GPU would fault. */
static void on_trap(int number) {
  if (mapsmith_kernels_running) mapsmith_say("the kernel used a misaligned address");
  signal(number, SIG_DFL);
  raise(number);
}

__attribute__((constructor)) static void register_kernels(void) {
  /* Kernels, variables and indirect functions, each as a start and an end. */
  static void *tables[6] = {__offload_func_table, __offload_funcs_end};
  mapsmith_kernel_code = mapsmith_object_at(register_kernels);
  mapsmith_key_heap();
  signal(SIGILL, on_trap);
  /* libgomp joins small transfers in a buffer from malloc, and sends the gaps between them too. */
  mallopt(M_PERTURB, POISON ^ 0xFF);
  GOMP_offload_register_ver(1 << 16, tables, TARGET_TYPE, tables);
  if ((uintptr_t)__offload_var_table != (uintptr_t)__offload_vars_end)
    mapsmith_say("declare target variables stay on the host");
}

/* libgomp accepts only its own plugin version, which rose in GCC 13 and in GCC 14. */
unsigned GOMP_OFFLOAD_version(void) {
  if (dlsym(RTLD_DEFAULT, "GOMP_target_map_indirect_ptr")) return 3;
  return dlsym(RTLD_DEFAULT, "omp_in_explicit_task") ? 2 : 1;
}

int GOMP_OFFLOAD_get_num_devices(unsigned requirements) {
  static int plugins_asked;
  return plugins_asked++ == 0;
}

const char *GOMP_OFFLOAD_get_name(void) { return "cpu"; }
const char *GOMP_OFFLOAD_get_uid(int device) { return "mapsmith-cpu"; }
unsigned GOMP_OFFLOAD_get_caps(void) { return CAPABILITY_OPENMP; }
int GOMP_OFFLOAD_get_type(void) { return TARGET_TYPE; }
bool GOMP_OFFLOAD_init_device(int device) { return true; }
bool GOMP_OFFLOAD_fini_device(int device) { return true; }
bool GOMP_OFFLOAD_unload_image(int device, unsigned version, const void *image) { return true; }

int GOMP_OFFLOAD_load_image(int device, unsigned version, const void *image,
                            struct mapsmith_range **entries) {
  void **const *tables = image;
  int kernels = tables[1] - tables[0];
  /* From version 2 on, a last entry locates the device's ICVs. An empty one says it has none. */
  *entries = calloc(kernels + 1, sizeof **entries);
  for (int i = 0; i < kernels; i++)
    (*entries)[i] = (struct mapsmith_range){(uintptr_t)tables[0][i], (uintptr_t)tables[0][i] + 1};
  return kernels + (GOMP_OFFLOAD_version() >= 2);
}

void *GOMP_OFFLOAD_alloc(int device, size_t bytes) { return mapsmith_device_alloc(bytes); }

bool GOMP_OFFLOAD_free(int device, void *block) {
  free(block);
  return true;
}

bool GOMP_OFFLOAD_memset(int device, void *block, int byte, size_t bytes) {
  memset(block, byte, bytes);
  return true;
}

bool GOMP_OFFLOAD_dev2dev(int device, void *to, const void *from, size_t bytes) {
  memmove(to, from, bytes);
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
  if (pthread_create(&thread, &attributes, enter_kernel, launch)) {
    mapsmith_say("cannot start a thread: Resource temporarily unavailable");
    abort();
  }
  pthread_join(thread, NULL);
  pthread_attr_destroy(&attributes);
}

void GOMP_OFFLOAD_run(int device, void (*kernel)(void *), void *data, void **options) {
  struct launch launch = {kernel, data};
  mapsmith_launch(run_on_new_thread, &launch, sizeof launch);
}
