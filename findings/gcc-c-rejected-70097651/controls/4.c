#include <stdio.h>
#include <stdlib.h>

struct t1 { int *p[2]; };

int main(void) {
  struct t1 a[1];
  for (int i = 0; i < 2; i++)
    a[0].p[i] = (int *)malloc(sizeof *a[0].p[i]);
  #pragma omp target map(tofrom: a[0].p[0][0:1]) map(tofrom: a[0])
  *a[0].p[0] = 100;
  puts("check=pass");
}
