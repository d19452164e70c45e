#!/usr/bin/env bash
# flang: map(alloc: a) passes a wrong address of a%p for an allocatable component
#
# Usage: reproduce.sh [COMPILER]
# Exits 0 if the program passes, 1 if it shows this failure and 125 otherwise, for `git bisect run`.
# SOURCE=FILE builds a control instead. RUNS=N sets how many clean runs make a pass.

finish() {
  [[ -f $work/output ]] && tail -n 30 "$work/output"
  echo "reproduce.sh: $2" >&2
  exit "$1"
}
is_this_failure() {
  ((status != 0)) && grep -aEq -e 'the +kernel +touched +device +memory +outside +every +live +block' output
}
has_passed() {
  ((status == 0)) && grep -aq check=pass output && grep -aqF -e 'mapsmith device: offloaded' output
}

here=$(cd "$(dirname "$0")" && pwd) && work=$(mktemp -d) || exit 125
trap 'rm -rf "$work"' EXIT
default_compiler=flang-22
COMPILER=${1:-${COMPILER:-$default_compiler}}
[[ $COMPILER == */* && $COMPILER != /* ]] && COMPILER=$PWD/$COMPILER
RUNS=${RUNS:-1}
[[ $RUNS =~ ^[1-9][0-9]*$ ]] || finish 125 "RUNS must be a positive number"
cp "${SOURCE:-$here/repro.f90}" "$work/repro.f90" && cd "$work" || exit 125
support=$here/support
[[ -d $support ]] || support=$here/../.support/35a0c87cb05c0509
cp "$support"/* . || finish 125 "the support sources are missing; copy a finding with 'mapsmith findings export'"
ulimit -c 0

# `timeout` starts a new shell, so everything from here on is exported.
export COMPILER TMPDIR=$work
set -a
trap 'finish 125 "the set-up failed"' ERR
root=$(dirname "$(dirname "$(readlink -f "$(command -v "$COMPILER")")")")
for folder in lib lib/x86_64-unknown-linux-gnu runtimes/runtimes-bins/offload runtimes/runtimes-bins/openmp/runtime/src; do
  [[ $root != /usr && -d $root/$folder ]] || continue
  export LIBRARY_PATH=$root/$folder${LIBRARY_PATH:+:$LIBRARY_PATH}
  export LD_LIBRARY_PATH=$root/$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
done
SUPPORT_CC=$(command -v cc || command -v clang-22 || echo "$COMPILER")
"$SUPPORT_CC" -O1 -fPIC -c -fno-builtin memory.c
"$SUPPORT_CC" -O1 -fPIC -c fence.c
"$SUPPORT_CC" -O1 -fPIC -c llvm.c
"$SUPPORT_CC" -O1 -fPIC -c flang.c
trap - ERR
# shellcheck disable=SC2317
build() {
  LLVM_DISABLE_SYMBOLIZATION=1 "$COMPILER" -fopenmp -fopenmp-version=52 -fopenmp-targets=x86_64-pc-linux-gnu -O0 repro.f90 memory.o fence.o llvm.o -Xoffload-linker flang.o -o program
}
# shellcheck disable=SC2317
run() {
  LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=0 LIBOMP_NUM_HIDDEN_HELPER_THREADS=3 OMP_NUM_THREADS=2 OMP_TARGET_OFFLOAD=mandatory OMP_WAIT_POLICY=passive ./program
}

timeout -k 5 600 bash -c build >output 2>&1
status=$?
((status == 0)) || finish 125 "the build failed"

other_failures=0
for ((count = 1; count <= RUNS; count++)); do
  timeout -k 5 18 bash -c run >output 2>&1 </dev/null
  status=$?
  is_this_failure && finish 1 "bad: run $count shows this failure"
  has_passed || ((++other_failures))
done
((other_failures == 0)) || finish 125 "$other_failures of $RUNS runs failed in another way or did not offload"
finish 0 "good: $RUNS of $RUNS runs passed"
