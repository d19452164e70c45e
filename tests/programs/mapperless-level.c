/* clang 19 crashes on an array of structs that have no mapper but hold one that has. */
struct leaf { int value; };
#pragma omp declare mapper(struct leaf l) map(l.value)
struct branch { struct leaf leaf; };

int main(void) {
  struct branch branches[3] = {{{1}}, {{2}}, {{3}}};
  #pragma omp target map(tofrom: branches[0:3])
  branches[2].leaf.value = 0;
  return branches[2].leaf.value;
}
