#!/usr/bin/env bash
# Resolves each requirements/NAME.in to exact versions in NAME.txt. Arguments go to `uv pip compile`.
#
# A version that is locked stays, as long as NAME.in allows it. One lock serves all platforms, and all
# Pythons from that of the line "# oldest python:" or "# python:".
set -euo pipefail
cd "$(dirname "$0")/.."

for input in requirements/*.in; do
  .venv/bin/uv pip compile --quiet --universal --no-annotate --custom-compile-command "make lock" \
    --python .venv/bin/python --python-version "$(sed -nE 's/^# (oldest )?python: //p' "$input")" \
    --override requirements/overrides.txt --output-file "${input%.in}.txt" "$@" "$input"
done
