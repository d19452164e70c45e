// Legal C++ that depends on the CPU device's operator new and on its fence around static storage.
#include <atomic>
#include <cstdio>
#include <map>
#include <new>
#include <string>
#include <thread>
#include <vector>

static std::atomic<bool> is_finished;
static std::atomic<long> iteration_count;
static const int primes[] = {2, 3, 5, 7};
struct alignas(512) Aligned { int value; };

static bool throws_bad_alloc() {
  volatile size_t size = (size_t)1 << 60;
  try {
    char *volatile block = new char[size];
    delete[] block;
  } catch (const std::bad_alloc &) {
    return true;
  }
  return false;
}

int main() {
  std::map<std::string, std::vector<int>> table{{std::string(40, 'k'), std::vector<int>(64, 1)}};
  int *values = table.begin()->second.data(), sum = 0;
  // A thread outside OpenMP uses static storage and the heap while kernels run.
  std::thread background([] {
    while (!is_finished) iteration_count += std::vector<int>(8).size(), std::this_thread::yield();
  });
  for (int round = 0; round < 50; round++) {
    #pragma omp target parallel for reduction(+: sum) map(to: values[0:64], primes) map(sum)
    for (int i = 0; i < 64; i++) {
      int *volatile product = new int(values[i] * primes[i % 4]);
      sum += *product;
      delete product;
    }
  }
  is_finished = true;
  background.join();
  #pragma omp target
  printf("from the kernel\n");
  fflush(stdout);
  Aligned *aligned = new Aligned[2];
  bool is_correct = sum == 50 * 16 * 17 && (size_t)aligned % 512 == 0 && throws_bad_alloc();
  delete[] aligned;
  return !is_correct;
}
