/* GCC 16 does not map the pointee that a mapper lists. Without the fence the sum is right. */
#include <stdio.h>
#include <stdlib.h>
struct row { int length; int *cells; };
#pragma omp declare mapper(struct row r) map(tofrom: r) map(tofrom: r.cells[0:4])

int main(void) {
  struct row row = {4, (int *)calloc(4, sizeof(int))};
  #pragma omp target teams distribute parallel for map(tofrom: row)
  for (int i = 0; i < 4; i++) row.cells[i] = i + 1;
  printf("last = %d\n", row.cells[3]);
  return 0;
}
