#include <stdio.h>

static int bad;
static void check(int id, long got, long want) {
  if (got != want && id != bad) printf("check %d: got %ld, want %ld\n", bad = id, got, want);
}

static void work1(int (*a)[3]) {
  int r1;
  #pragma omp target map(tofrom: a[0:3]) map(from: r1)
  {
    r1 = a[2][0];
    a[2][0] = 206;
  }
  check(1, r1, 106);
  check(2, a[2][0], 206);
  for (int i = 0; i < 2; i++)
    for (int j = 0; j < 3; j++)
      check(3, a[i][j], 100 + 3 * i + j);
  for (int i = 1; i < 3; i++)
    check(4, a[2][i], 106 + i);
}

int main(void) {
  int a[3][3];
  for (int i = 0; i < 3; i++)
    for (int j = 0; j < 3; j++)
      a[i][j] = 100 + 3 * i + j;
  work1(a);
  check(5, a[2][0], 206);
  for (int i = 0; i < 2; i++)
    for (int j = 0; j < 3; j++)
      check(6, a[i][j], 100 + 3 * i + j);
  for (int i = 1; i < 3; i++)
    check(7, a[2][i], 106 + i);
  puts(bad ? "check=fail" : "check=pass");
  return bad != 0;
}
