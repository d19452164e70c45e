/* Connects the CPU device to the x86-64 plugin of LLVM's libomptarget.

   That plugin writes the device image to a file, opens it with dlopen, finds each kernel with
   dlsym, and takes device memory from malloc. Our dlsym returns a thunk for each kernel. */
#include "device.h"
#include <dlfcn.h>
#include <elf.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_KERNELS 16384
#define THUNK_BYTES 16
#define TEXT(x) #x
#define NUMBER(x) TEXT(x)
enum { REGISTER_ARGUMENTS = 6, MAX_ARGUMENTS = 256, MAP_TARGET_PARAM = 0x20, LLVM_22_VERSION = 3 };

typedef uintptr_t word;

/* The start of libomptarget's KernelArgsTy, unchanged since LLVM 15. */
struct kernel_arguments {
  uint32_t version, count;
  void **bases, **starts;
  int64_t *sizes, *types;
};

struct launch {
  void *kernel;
  bool takes_table;
  unsigned count;
  word registers[REGISTER_ARGUMENTS];
  struct stack_arguments {
    word values[MAX_ARGUMENTS - REGISTER_ARGUMENTS];
  } stack;
};

static void *kernels[MAX_KERNELS];
static atomic_int kernel_count;
static void *image;
static bool image_is_fortran;
static _Thread_local unsigned parameter_count;
static _Thread_local bool has_argument_table;

typedef void *lookup_function(void *handle, const char *name);

static lookup_function *get_glibc_dlsym(void) {
  static lookup_function *_Atomic next;
  if (!next) next = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  return next;
}

/* ---- Launching ---- */

int __tgt_target_kernel(void *location, int64_t device, int32_t teams, int32_t threads, void *region,
                        struct kernel_arguments *arguments) {
  static __typeof__(__tgt_target_kernel) *_Atomic next;
  if (!next) next = get_glibc_dlsym()(RTLD_NEXT, "__tgt_target_kernel");
  has_argument_table = arguments->version > LLVM_22_VERSION;
  parameter_count = 0;
  for (uint32_t i = 0; i < arguments->count; i++)
    parameter_count += (arguments->types[i] & MAP_TARGET_PARAM) != 0;
  return next(location, device, teams, threads, region, arguments);
}

static word *get_argument_slot(struct launch *launch, unsigned i) {
  return i < REGISTER_ARGUMENTS ? &launch->registers[i] : &launch->stack.values[i - REGISTER_ARGUMENTS];
}

static void call_kernel(void *copy) {
  struct launch *launch = copy;
  word *table[MAX_ARGUMENTS], *r = launch->registers;
  mapsmith_in_kernel = true;
  if (launch->takes_table) {
    for (unsigned i = 0; i < launch->count; i++) table[i] = get_argument_slot(launch, i);
    ((void (*)(word **))launch->kernel)(table);
  } else {
    void (*kernel)(word, word, word, word, word, word, struct stack_arguments) = launch->kernel;
    kernel(r[0], r[1], r[2], r[3], r[4], r[5], launch->stack);
  }
  mapsmith_in_kernel = false;
}

/* `frame` holds the six argument registers, the return address and the arguments on the stack.
   Up to LLVM 22 the plugin passes separate arguments. From 23 on it passes a table of their
   addresses, which clang's kernels expect and flang's do not. */
__attribute__((used, visibility("hidden"))) void mapsmith_enter_kernel(int index, word *frame) {
  /* The older plugins add the launch environment as a first argument. */
  struct launch launch = {kernels[index], has_argument_table && !image_is_fortran, parameter_count + !has_argument_table};
  if (launch.count > MAX_ARGUMENTS) mapsmith_abort_with_message("not implemented: a kernel with over 256 arguments");
  for (unsigned i = 0; i < launch.count; i++)
    *get_argument_slot(&launch, i) = has_argument_table ? *((word **)frame[0])[i] : frame[i + (i >= REGISTER_ARGUMENTS)];
  mapsmith_launch_kernel(call_kernel, &launch, sizeof launch);
}

extern const char mapsmith_thunks[] __attribute__((visibility("hidden")));
__asm__(".pushsection .text\n"
        "1: push %r9; push %r8; push %rcx; push %rdx; push %rsi; push %rdi\n"
        "   mov %eax, %edi; mov %rsp, %rsi; sub $8, %rsp\n"
        "   call mapsmith_enter_kernel\n"
        "   add $56, %rsp; ret\n"
        ".balign " NUMBER(THUNK_BYTES) "\n"
        "mapsmith_thunks:\n"
        ".set .Lindex, 0\n"
        ".rept " NUMBER(MAX_KERNELS) "\n"
        "   .byte 0xB8; .long .Lindex\n"       /* mov $index, %eax */
        "   .byte 0xE9; .long 1b - . - 4\n"    /* jmp 1b */
        "   .skip " NUMBER(THUNK_BYTES) " - 10\n"
        "   .set .Lindex, .Lindex + 1\n"
        ".endr\n"
        ".popsection");

/* ---- Loading ---- */

void *dlopen(const char *file, int mode) {
  void *(*next)(const char *, int) = get_glibc_dlsym()(RTLD_NEXT, "dlopen");
  void *handle = next(file, mode);
  const char *name = file ? strrchr(file, '/') : NULL;
  if (handle && name && !strncmp(name, "/tmpfile", 8)) {
    image = handle;
    image_is_fortran = get_glibc_dlsym()(handle, "mapsmith_flang_image") != NULL;
    dlerror();
    /* The plugin never removes its file. */
    unlink(file);
  }
  return handle;
}

static bool is_kernel(const char *name, void *address) {
  Dl_info location;
  const Elf64_Sym *symbol = NULL;
  return !strncmp(name, "__omp_offloading_", 17) &&
         dladdr1(address, &location, (void **)&symbol, RTLD_DL_SYMENT) && symbol &&
         ELF64_ST_TYPE(symbol->st_info) == STT_FUNC;
}

static void *find_in_image(void *handle, const char *name) {
  void *address = get_glibc_dlsym()(handle, name);
  if (!address || !is_kernel(name, address)) return address;
  if (!mapsmith_contains(mapsmith_kernel_code, address)) mapsmith_kernel_code = mapsmith_find_object(address);
  int index = kernel_count++;
  if (index >= MAX_KERNELS) mapsmith_abort_with_message("not implemented: a program with over " NUMBER(MAX_KERNELS) " kernels");
  kernels[index] = address;
  return (void *)(mapsmith_thunks + index * THUNK_BYTES);
}

__attribute__((used, visibility("hidden"))) lookup_function *mapsmith_select_lookup(void *handle) {
  return image && handle == image ? find_in_image : get_glibc_dlsym();
}

/* dlsym ends in a jump, not a call, because the meaning of RTLD_NEXT depends on the return address. */
__asm__(".pushsection .text\n"
        ".globl dlsym; .type dlsym, @function\n"
        "dlsym: push %rdi; push %rsi; sub $8, %rsp\n"
        "       call mapsmith_select_lookup\n"
        "       add $8, %rsp; pop %rsi; pop %rdi\n"
        "       jmp *%rax\n"
        ".popsection");

/* libomp registers each process in /dev/shm. A crash would leave that file behind, and an empty
   one kills the next process with the same id. */
int shm_open(const char *name, int flags, mode_t mode) {
  if (strstr(name, "__KMP_REGISTERED_LIB_")) {
    int file = memfd_create("libomp", MFD_CLOEXEC);
    return file < 0 || ftruncate(file, 4096) ? -1 : file;
  }
  int (*next)(const char *, int, mode_t) = get_glibc_dlsym()(RTLD_NEXT, "shm_open");
  return next(name, flags, mode);
}

/* libomp spins in a taskwait. On a busy machine each deferred kernel would cost a whole time
   slice of that, so ask for the shortest. Linux before 6.12 ignores the request. */
static void shorten_time_slice(void) {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice, priority;
    uint64_t slice_nanoseconds, deadline, period;
  } scheduling = {0};
  if (syscall(SYS_sched_getattr, 0, &scheduling, sizeof scheduling, 0)) return;
  scheduling.slice_nanoseconds = 100000;
  syscall(SYS_sched_setattr, 0, &scheduling, 0);
}

__attribute__((constructor(101))) static void init_adapter(void) {
  shorten_time_slice();
  mapsmith_runtime_code = mapsmith_find_object(get_glibc_dlsym()(RTLD_NEXT, "__tgt_target_kernel"));
}
