#include <stdio.h>

static int bad;
static void check(int id, long got, long want) {
  if (got != want && id != bad) printf("check %d: got %ld, want %ld\n", bad = id, got, want);
}

int main(void) {
  int a;
  #pragma omp target exit data map(release: a)
  a = 100;
  check(1, a, 100);
  puts(bad ? "check=fail" : "check=pass");
  return bad != 0;
}
