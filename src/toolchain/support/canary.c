#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C"
#endif
void mapsmith_canary(void) {
  int count = 1, on_host = 1, sum = 0;
  int *squares = (int *)malloc(8 * sizeof(int)), *sent = (int *)malloc(sizeof(int));
  sent[0] = 0;
  #pragma omp target map(tofrom: count, on_host) map(to: sent[0:1])
  {
    count = count + 1;
    on_host = omp_is_initial_device() != 0;
    sent[0] = 1;
  }
  #pragma omp target teams distribute parallel for map(from: squares[0:8])
  for (int i = 0; i < 8; i++) squares[i] = i * i;
  for (int i = 0; i < 8; i++) sum += squares[i];
  printf("canary %d %d %d %d\n", count, sum, on_host, *(volatile int *)sent);
  free(squares);
  free(sent);
}
