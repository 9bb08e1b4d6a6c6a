#!/usr/bin/env bash
# Puts tensorgrove in .venv with no more than the demo needs, and shows how far the build is.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/bootstrap.sh demo
export PATH=$PWD/.venv/bin:$PATH
echo "Installing torch, matplotlib and the build tools"
uv pip install --quiet --python .venv/bin/python --constraint requirements/dev.txt \
  torch cloudpickle matplotlib numpy tqdm cmake nanobind ninja scikit-build-core

log=build/demo.log
mkdir -p build
progress() {
  local line shown=-1
  while read -r line; do
    [[ $line =~ \[([0-9]+)/([0-9]+)\]\ (Building|Linking) ]] || continue
    local percent=$((100 * BASH_REMATCH[1] / BASH_REMATCH[2]))
    if [[ -t 1 ]]; then
      printf '\rCompiling: %d%%' "$percent"
    elif ((percent / 10 != shown)); then
      echo "Compiling: $percent%"
    fi
    shown=$((percent / 10))
  done
  [[ ! -t 1 ]] || echo
}
if ! python -m pip install --verbose --disable-pip-version-check --no-build-isolation --no-deps \
  --editable . -C build-dir=build/demo 2>&1 | tee $log | progress; then
  tail -n 40 $log >&2
  echo "The build failed. All of its output is in $log." >&2
  exit 1
fi
