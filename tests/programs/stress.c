/* Legal work that leans on the CPU device's support code. Valid C and C++. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int failures;
static double table[64];
#define EXPECT(condition) ((condition) ? 0 : (printf("line %d\n", __LINE__), failures++))

static void allocation_in_kernels(void) {
  int sum = 0, *out = (int *)malloc(32 * sizeof(int));
  #pragma omp target teams distribute parallel for map(from: out[0:32])
  for (int i = 0; i < 32; i++) {
    int *volatile own = (int *)calloc(2, sizeof(int));
    own = (int *)realloc(own, 3000 * sizeof(int));
    own[2999] = own[1] + i;
    out[i] = own[2999];
    free(own);
  }
  #pragma omp target parallel for reduction(+: sum) map(to: out[0:32]) map(sum) schedule(dynamic)
  for (int i = 0; i < 32; i++) sum += out[i];
  EXPECT(sum == 496);
  free(out);
}

static void many_arguments(void) {
  int a = 1, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, h = 8;
  double half = 0.5, total = 0;
  char text[5] = "abcd", copy[5];
  #pragma omp target map(a, b, c, d) firstprivate(e, f, g, h, half, text) map(from: total, copy) map(table)
  {
    total = a + b + c + d + e + f + g + h + half;
    table[63] = total;
    memcpy(copy, text, sizeof text);
    printf("from the kernel\n");
  }
  EXPECT(total == 36.5 && table[63] == 36.5 && !strcmp(copy, "abcd"));
}

static void more_blocks_than_guards(void) {
  enum { BLOCKS = 9000 };
  int *cells = (int *)calloc(2 * BLOCKS, sizeof(int));
  for (int i = 0; i < BLOCKS; i++) {
    #pragma omp target enter data map(to: cells[2 * i:1])
  }
  for (int i = 0; i < BLOCKS; i++) {
    #pragma omp target exit data map(from: cells[2 * i:1])
  }
  EXPECT(cells[2 * BLOCKS - 2] == 0);
  free(cells);
}

static void deferred_kernels(void) {
  int *first = (int *)calloc(8, sizeof(int)), *second = (int *)calloc(8, sizeof(int)), local = 0;
  for (int round = 1; round <= 20; round++) {
    #pragma omp target map(first[0:8]) nowait
    first[7]++;
    #pragma omp target map(local)
    local++;
    second[0] = round;
    #pragma omp taskwait
  }
  EXPECT(first[7] == 20 && local == 20 && second[0] == 20);
  free(first);
  free(second);
}

static void host_threads(int device) {
  int totals[3] = {0};
  #pragma omp parallel for num_threads(3)
  for (int thread = 0; thread < 3; thread++)
    for (int round = 0; round < 20; round++) {
      int sum = 0, *own = (int *)calloc(16, sizeof(int));
      #pragma omp target parallel for reduction(+: sum) map(own[0:16], sum) device(device)
      for (int i = 0; i < 16; i++) sum += ++own[i];
      totals[thread] += sum + own[15];
      free(own);
    }
  EXPECT(totals[0] == 340 && totals[1] == 340 && totals[2] == 340);
}

int main(void) {
  allocation_in_kernels();
  many_arguments();
  more_blocks_than_guards();
  deferred_kernels();
  host_threads(omp_get_default_device());
  puts(failures ? "check=fail" : "check=pass");
  return failures != 0;
}
