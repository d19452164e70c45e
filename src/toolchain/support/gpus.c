/* `gpus nvidia|amd` prints a line for each GPU: its architecture and, for NVIDIA, its MiB of memory.
   It asks the driver, since containers and compute nodes often lack the vendors' tools. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

static void list_nvidia_gpus(void) {
  void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
  if (!cuda) return;
  int (*init)(unsigned) = (int (*)(unsigned))dlsym(cuda, "cuInit");
  int (*get_device)(int *, int) = (int (*)(int *, int))dlsym(cuda, "cuDeviceGet");
  int (*get_attribute)(int *, int, int) = (int (*)(int *, int, int))dlsym(cuda, "cuDeviceGetAttribute");
  int (*get_memory_size)(size_t *, int) = (int (*)(size_t *, int))dlsym(cuda, "cuDeviceTotalMem_v2");
  size_t bytes;
  if (!init || !get_device || !get_attribute || !get_memory_size || init(0)) return;
  for (int i = 0, device, major, minor; get_device(&device, i) == 0; i++)
    if (!get_attribute(&major, CAPABILITY_MAJOR, device) && !get_attribute(&minor, CAPABILITY_MINOR, device) &&
        !get_memory_size(&bytes, device))
      printf("sm_%d%d %zu\n", major, minor, bytes >> 20);
}

/* gfx_target_version is major * 10000 + minor * 100 + stepping, and 0 on a CPU's node. */
static void list_amd_gpus(void) {
  for (int node = 0;; node++) {
    char path[80], line[128];
    snprintf(path, sizeof path, "/sys/class/kfd/kfd/topology/nodes/%d/properties", node);
    FILE *properties = fopen(path, "r");
    if (!properties) return;
    for (unsigned version; fgets(line, sizeof line, properties);)
      if (sscanf(line, "gfx_target_version %u", &version) == 1 && version)
        printf("gfx%u%x%x\n", version / 10000, version / 100 % 100, version % 100);
    fclose(properties);
  }
}

int main(int argument_count, char **arguments) {
  if (argument_count > 1 && !strcmp(arguments[1], "nvidia")) list_nvidia_gpus();
  else list_amd_gpus();
  return 0;
}
