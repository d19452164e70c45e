#!/bin/sh
# A build launcher that swaps each program of a C batch for one empty kernel, so that what is
# left of a campaign is mapsmith's own work.
if grep -qs 'void case_' program.c; then
  {
    printf '%s\n' '#ifdef __cplusplus' '#define ENTRY extern "C"' '#else' '#define ENTRY' '#endif'
    echo 'static void launch(void) { _Pragma("omp target") {} }'
    sed -n 's/.*\(void case_[0-9a-f]*(void)\).*/ENTRY \1 { launch(); }/p' program.c | sort -u
  } >stand-in.c
  mv stand-in.c program.c
fi
exec "$@"
