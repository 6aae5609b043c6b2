#!/bin/bash
# Times `unwal inspect stats` beside `pg_waldump --stats`, after checking that they print the same.
# It needs hyperfine.
#
#     benches/inspect.sh UNWAL PG_WALDUMP WAL_FOLDER START END
set -eu
ours=("$1" inspect stats --by rmgr "$3" -s "$4" -e "$5")
theirs=("$2" --stats -p "$3" -s "$4" -e "$5")
cmp <("${ours[@]}") <("${theirs[@]}")
hyperfine --shell none --warmup 3 --runs 21 -n pg_waldump "${theirs[*]@Q}" \
    -n "unwal, one core" "${ours[*]@Q} --jobs 1" -n unwal "${ours[*]@Q}"
