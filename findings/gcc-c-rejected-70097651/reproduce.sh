#!/usr/bin/env bash
# gcc: rejects valid target map(tofrom: a.p[0][0:1]) map(tofrom: a)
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
  ((status != 0)) && grep -aEq -e '.* +appears +more +than +once +in +map +clauses' output
}
has_passed() {
  ((status == 0)) && grep -aq check=pass output && grep -aqF -e 'mapsmith device: offloaded' output
}

here=$(cd "$(dirname "$0")" && pwd) && work=$(mktemp -d) || exit 125
trap 'rm -rf "$work"' EXIT
default_compiler=gcc-16
COMPILER=${1:-${COMPILER:-$default_compiler}}
[[ $COMPILER == */* && $COMPILER != /* ]] && COMPILER=$PWD/$COMPILER
RUNS=${RUNS:-1}
[[ $RUNS =~ ^[1-9][0-9]*$ ]] || finish 125 "RUNS must be a positive number"
cp "${SOURCE:-$here/repro.c}" "$work/repro.c" && cd "$work" || exit 125
support=$here/support
[[ -d $support ]] || support=$here/../.support/49df6414c46fc0f2
cp "$support"/* . || finish 125 "the support sources are missing; copy a finding with 'mapsmith findings export'"
ulimit -c 0

# `timeout` starts a new shell, so everything from here on is exported.
export COMPILER TMPDIR=$work
set -a
trap 'finish 125 "the set-up failed"' ERR
root=$(dirname "$(dirname "$(readlink -f "$(command -v "$COMPILER")")")")
for folder in lib64 x86_64-pc-linux-gnu/libgomp/.libs x86_64-pc-linux-gnu/libgfortran/.libs x86_64-pc-linux-gnu/libquadmath/.libs x86_64-pc-linux-gnu/libatomic/.libs x86_64-pc-linux-gnu/libstdc++-v3/src/.libs; do
  [[ $root != /usr && -d $root/$folder ]] || continue
  export LIBRARY_PATH=$root/$folder${LIBRARY_PATH:+:$LIBRARY_PATH}
  export LD_LIBRARY_PATH=$root/$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
done
SUPPORT_CC=$(command -v cc || command -v gcc-16 || echo "$COMPILER")
"$SUPPORT_CC" -O1 -fPIC -c -fno-builtin memory.c
"$SUPPORT_CC" -O1 -fPIC -c fence.c
"$SUPPORT_CC" -O1 -fPIC -c gcc.c
trap - ERR
# shellcheck disable=SC2317
build() {
  "$COMPILER" -fopenmp -foffload=disable -rdynamic -fsanitize=alignment -fsanitize-undefined-trap-on-error -O0 repro.c memory.o fence.o gcc.o -o program
}
# shellcheck disable=SC2317
run() {
  GFORTRAN_UNBUFFERED_PRECONNECTED=y OMP_NUM_THREADS=2 OMP_TARGET_OFFLOAD=mandatory OMP_WAIT_POLICY=passive ./program
}

timeout -k 5 600 bash -c build >output 2>&1
status=$?
is_this_failure && finish 1 "bad: the build shows this failure"
((status == 0)) || finish 125 "the build failed in another way"

other_failures=0
for ((count = 1; count <= RUNS; count++)); do
  timeout -k 5 18 bash -c run >output 2>&1 </dev/null
  status=$?
  has_passed || ((++other_failures))
done
((other_failures == 0)) || finish 125 "$other_failures of $RUNS runs failed in another way or did not offload"
finish 0 "good: $RUNS of $RUNS runs passed"
