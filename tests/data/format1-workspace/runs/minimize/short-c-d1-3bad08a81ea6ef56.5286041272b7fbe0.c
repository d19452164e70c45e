#include <omp.h>
#include <stdio.h>

static int a[10];
static int static_is_separate;

static int bad;
static void check(int id, long got, long want) {
  if (got != want && id != bad) printf("check %d: got %ld, want %ld\n", bad = id, got, want);
}

// Presence and device addresses are defined only where the device has a copy of its own.
static int has_own_copy(char *p) {
  char *host = p, *device;
  #pragma omp target data map(alloc: p[0:1]) use_device_ptr(p)
  device = p;
  return device != host;
}

int main(void) {
  static_is_separate = has_own_copy((char *)&a[6]);
  for (int i = 0; i < 10; i++)
    a[i] = 100 + i;
  #pragma omp target data map(alloc: a[0:10])
  {
    #pragma omp target data map(tofrom: a[0:10])
    {
      #pragma omp target
      for (int i = 0; i < 10; i++)
        a[i] = 200 + i;
    }
  }
  if (static_is_separate) check(1, omp_target_is_present(&a[6], omp_get_default_device()) != 0, 0);
  for (int i = 0; i < 10; i++)
    a[i] = 300 + i;
  #pragma omp target data map(tofrom: a[0:10])
  {
    #pragma omp target map(tofrom: a[2:5])
    for (int i = 2; i < 7; i++)
      a[i] += 7;
    #pragma omp target update from(a[3:7])
    for (int i = 3; i < 7; i++)
      check(2, a[i], 307 + i);
    for (int i = 0; i < 2; i++)
      check(3, a[i], 300 + i);
    for (int i = 7; i < 10; i++)
      check(4, a[i], 300 + i);
  }
  if (static_is_separate) check(5, omp_target_is_present(&a[4], omp_get_default_device()) != 0, 0);
  for (int i = 2; i < 7; i++)
    check(6, a[i], 307 + i);
  for (int i = 0; i < 2; i++)
    check(7, a[i], 300 + i);
  for (int i = 7; i < 10; i++)
    check(8, a[i], 300 + i);
  puts(bad ? "check=fail" : "check=pass");
  return bad != 0;
}
