#!/usr/bin/env bash
# A compiler launcher for unity builds. Where the files of a group clash, as when two have a private function of one
# name, it compiles them apart: a clash costs time, and never the build.
# usage: compile-unity.sh COMPILER FLAG... -o OBJECT -c SOURCE
set -euo pipefail
source=${*: -1}
[[ $source == */Unity/unity_* ]] || exec "$@"
object=${*: -3:1}
compile=("${@:1:$#-4}")

# Going on after a clash, GCC can loop for ever.
if messages=$("$@" -Wfatal-errors 2>&1); then
  [[ -z $messages ]] || echo "$messages" >&2
  exit
fi

parts=()
trap 'rm -f "${parts[@]}"' EXIT
while read -r file; do
  parts+=("$object.${#parts[@]}.o")
  "${compile[@]}" -o "${parts[-1]}" -c "$file"
done < <(sed -n 's/^#include "\(.*\)"$/\1/p' "$source")
"$("${compile[@]}" -print-prog-name=ld)" -r -o "$object" "${parts[@]}"
# Each part has overwritten the group's list of dependencies.
"${compile[@]}" -w -E "$source" >/dev/null
echo "note: these files compile only apart, which is slower. They clash at:"
grep -m 3 -F 'error: ' <<<"$messages" | sed 's/error: //' || true
