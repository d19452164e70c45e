#include <stdio.h>

static int bad;
static void check(int id, long got, long want) {
  if (got != want && id != bad) printf("check %d: got %ld, want %ld\n", bad = id, got, want);
}

int main(void) {
  int a[2][2];
  int r1;
  a[1][0] = 102;
  #pragma omp target map(tofrom: a[1][0]) map(from: r1)
  r1 = a[1][0];
  check(1, r1, 102);
  puts(bad ? "check=fail" : "check=pass");
  return bad != 0;
}
