#include <stdio.h>

static int bad;
static void check(int id, long got, long want) {
  if (got != want && id != bad) printf("check %d: got %ld, want %ld\n", bad = id, got, want);
}

static void work1(int (*a)[3]) {
  int r1;
  #pragma omp target map(tofrom: a[0][0]) map(from: r1)
  {
    r1 = a[0][0];
    a[0][0] = 200;
  }
  check(1, r1, 100);
  check(2, a[0][0], 200);
  for (int i = 1; i < 3; i++)
    check(3, a[0][i], 100 + i);
  for (int i = 1; i < 3; i++)
    for (int j = 0; j < 3; j++)
      check(4, a[i][j], 100 + 3 * i + j);
}

int main(void) {
  int a[3][3];
  for (int i = 0; i < 3; i++)
    for (int j = 0; j < 3; j++)
      a[i][j] = 100 + 3 * i + j;
  work1(a);
  check(5, a[0][0], 200);
  for (int i = 1; i < 3; i++)
    check(6, a[0][i], 100 + i);
  for (int i = 1; i < 3; i++)
    for (int j = 0; j < 3; j++)
      check(7, a[i][j], 100 + 3 * i + j);
  puts(bad ? "check=fail" : "check=pass");
  return bad != 0;
}
