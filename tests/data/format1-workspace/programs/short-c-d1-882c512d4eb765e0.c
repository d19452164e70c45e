#include <omp.h>
#include <stdio.h>

static int stack_is_separate;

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
  float a[1];
  void *r1;
  int len1 = 1;
  stack_is_separate = has_own_copy((char *)&a[0]);
  a[0] = 100;
  #pragma omp target enter data map(to: a[0:len1]) map(to: a[0:len1])
  #pragma omp target enter data map(to: a[0:len1]) map(to: a[0:len1])
  #pragma omp target enter data map(to: a[0:len1]) map(to: a[0:len1])
  a[0] = 200;
  #pragma omp target update to(a[0:1])
  #pragma omp target map(from: a[0:len1]) map(tofrom: a[0:len1]) map(from: r1)
  r1 = &a[0];
  if (stack_is_separate) check(1, r1 == omp_get_mapped_ptr(&a[0], omp_get_default_device()), 1);
  #pragma omp target exit data map(release: a[0:len1]) map(release: a[0:len1])
  a[0] = 300;
  #pragma omp target update to(a[0:1])
  #pragma omp target map(alloc: a[0:len1]) map(to: a[0:len1])
  a[0] += 7;
  #pragma omp target exit data map(release: a[0:len1]) map(release: a[0:len1])
  #pragma omp target exit data map(release: a[0:len1]) map(release: a[0:len1])
  if (stack_is_separate) check(2, omp_target_is_present(&a[0], omp_get_default_device()) != 0, 0);
  a[0] = 400;
  #pragma omp target enter data map(to: a[0:1]) map(to: a[0:1])
  a[0] = 500;
  #pragma omp target update to(a[0:1])
  #pragma omp target map(tofrom: a[0:1]) map(tofrom: a[0:1])
  a[0] = 600;
  #pragma omp target exit data map(from: a[0:1]) map(from: a[0:1])
  if (stack_is_separate) check(3, omp_target_is_present(&a[0], omp_get_default_device()) != 0, 0);
  check(4, a[0], 600);
  puts(bad ? "check=fail" : "check=pass");
  return bad != 0;
}
