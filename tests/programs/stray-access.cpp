// A kernel reads host memory that nothing maps. The test fills in an expression for its address.
#include <cstdlib>
#include <cstring>
#include <new>
#include <vector>

struct alignas(256) Aligned { int value; };
int initialized[4] = {1, 2, 3, 4};
int zeroed[4];

static void *allocate_posix(size_t alignment) {
  void *block;
  return posix_memalign(&block, alignment, 64) ? nullptr : block;
}

int main() {
  std::vector<int> numbers(16);
  size_t address = (size_t)(ALLOCATION);
  int value;
  #pragma omp target map(to: address) map(from: value)
  value = *(volatile char *)address;
  return 0;
}
