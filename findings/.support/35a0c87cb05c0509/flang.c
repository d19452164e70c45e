/* Linked into flang's x86-64 device image. flang calls the GPU device runtime even there, so these
   are the entry points that libomp lacks, for one team of one thread. */
#include <stdint.h>
#include <stdlib.h>

#define LOCAL __attribute__((visibility("hidden")))

/* Tells the host side how this image's kernels take their arguments. */
const int mapsmith_flang_image = 1;

static struct {
  int32_t reserved, flags, more_reserved[2];
  const char *source;
} default_location = {0, 2, {0, 0}, ";unknown;unknown;0;0;;"};

int32_t __kmpc_global_thread_num(void *location);
void __kmpc_serialized_parallel(void *location, int32_t thread);
void __kmpc_end_serialized_parallel(void *location, int32_t thread);

/* The kernel gets a team of its own, or its barriers and reductions would wait for the host's
   threads. -1 tells the caller to run the kernel's body. */
LOCAL int32_t __kmpc_target_init(void *kernel_environment, void *launch_environment) {
  __kmpc_serialized_parallel(&default_location, __kmpc_global_thread_num(&default_location));
  return -1;
}

LOCAL void __kmpc_target_deinit(void) {
  __kmpc_end_serialized_parallel(&default_location, __kmpc_global_thread_num(&default_location));
}

LOCAL int omp_is_initial_device(void) { return 0; }

LOCAL void *__kmpc_alloc_shared(size_t byte_count) { return malloc(byte_count); }
LOCAL void __kmpc_free_shared(void *block, size_t byte_count) { free(block); }

/* flang packs all that a region captures into at most one argument. */
LOCAL void __kmpc_parallel_51(void *location, int32_t thread, int32_t condition, int32_t threads,
                              int32_t binding, void (*region)(int32_t *, int32_t *, void *),
                              void *wrapper, void **captures, int64_t count) {
  int32_t number_in_team = 0;
  region(&thread, &number_in_team, count > 0 ? captures[0] : NULL);
}
LOCAL void __kmpc_parallel_60(void *, int32_t, int32_t, int32_t, int32_t, void (*)(int32_t *, int32_t *, void *),
                              void *, void **, int64_t) __attribute__((alias("__kmpc_parallel_51")));

/* Only a region's wrapper refers to this, and wrappers are for worker threads. */
LOCAL void __kmpc_get_shared_variables(void ***captures) { *captures = NULL; }

/* The arguments after `trip_count` describe the loop schedule, which one thread can ignore. */
#define LOOP(NAME, INDEX)                                                                  \
  LOCAL void NAME(void *location, void (*body)(INDEX, void *), void *data, INDEX trip_count) {  \
    for (INDEX i = 0; i < trip_count; i++) body(i, data);                                       \
  }
#define LOOPS(KIND)                                 \
  LOOP(__kmpc_##KIND##_static_loop_4u, uint32_t)    \
  LOOP(__kmpc_##KIND##_static_loop_8u, uint64_t)

LOOPS(for)
LOOPS(distribute)
LOOPS(distribute_for)
