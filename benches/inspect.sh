#!/bin/bash
# CPU time of `unwal inspect stats` beside `pg_waldump --stats`, after checking that they print the same.
#
#     benches/inspect.sh UNWAL PG_WALDUMP WAL_FOLDER START END
set -eu
ours=("$1" inspect stats --by rmgr "$3" -s "$4" -e "$5")
theirs=("$2" --stats -p "$3" -s "$4" -e "$5")
cmp <("${ours[@]}") <("${theirs[@]}")
for _ in 1 2 3 4 5; do
    TIMEFORMAT='pg_waldump: %U s user, %S s system'
    time "${theirs[@]}" >/dev/null
    TIMEFORMAT='unwal:      %U s user, %S s system'
    time "${ours[@]}" >/dev/null
done
