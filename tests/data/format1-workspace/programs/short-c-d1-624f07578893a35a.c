#include <stdio.h>

static int a[1];

static int bad;
static void check(int id, long got, long want) {
  if (got != want && id != bad) printf("check %d: got %ld, want %ld\n", bad = id, got, want);
}

int main(void) {
  a[0] = 100;
  #pragma omp target data map(to: a[0:1])
  {
    #pragma omp target
    a[0] += 7;
    a[0] = 200;
    #pragma omp target update to(a[0:1])
    #pragma omp target map(alloc: a[0:1])
    a[0] += 7;
  }
  a[0] = 300;
  #pragma omp target data map(tofrom: a[0:1])
  {
    #pragma omp target data map(tofrom: a[0:1])
    {
      #pragma omp target
      a[0] += 7;
    }
  }
  check(1, a[0], 307);
  puts(bad ? "check=fail" : "check=pass");
  return bad != 0;
}
