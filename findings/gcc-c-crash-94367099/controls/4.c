#include <stdio.h>

static int bad;
static void check(int id, long got, long want) {
  if (got != want && id != bad) printf("check %d: got %ld, want %ld\n", bad = id, got, want);
}

static void work1(int (*a)[2]) {
  int r1;
  #pragma omp target map(tofrom: a[0][0]) map(from: r1)
  r1 = a[0][0];
  check(1, r1, 100);
}

int main(void) {
  int a[2][2];
  a[0][0] = 100;
  work1(a);
  puts(bad ? "check=fail" : "check=pass");
  return bad != 0;
}
