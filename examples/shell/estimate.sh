#!/bin/sh
# Estimates pi from random points, and appends its error to the file that protosweep names.
set -eu
awk -v points="$1" -v seed="$PROTOSWEEP_SEED" '
function error(  i, inside) {
    for (i = 0; i < points; i++) inside += (rand() ^ 2 + rand() ^ 2 < 1)
    return sqrt((4 * inside / points - atan2(0, -1)) ^ 2)
}
BEGIN {
    srand(seed + 1)
    printf "{\"val/error\": %f, \"test/error\": %f}\n", error(), error()
}' >> "$PROTOSWEEP_METRICS"
