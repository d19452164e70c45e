#include <stdio.h>

static int bad;
static void check(int id, long got, long want) {
  if (got != want && id != bad) printf("check %d: got %ld, want %ld\n", bad = id, got, want);
}

int main(void) {
  int a;
  a = 100;
  #pragma omp target data map(from: a)
  {
    #pragma omp target update to(a)
  }
  check(1, a, 100);
  puts(bad ? "check=fail" : "check=pass");
  return bad != 0;
}
