#include <stdio.h>
#include <stdlib.h>

struct t1 { int *p[2]; };

int main(void) {
  struct t1 *a;
  a = (struct t1 *)malloc(sizeof *a);
  for (int i = 0; i < 2; i++)
    a->p[i] = (int *)malloc(sizeof *a->p[i]);
  #pragma omp target map(tofrom: a->p[0][0:1]) map(tofrom: a[0:1])
  *a->p[0] = 100;
  puts("check=pass");
}
