#!/usr/bin/env bash
# Installs Melting Pot, for the interpreter given, without its trained bots.
#
# Its build downloads them unless their archive is in the temporary directory. Substrates do not use
# them, so an empty archive will do.
set -euo pipefail

TMPDIR=$(mktemp -d)
export TMPDIR
trap 'rm -r "$TMPDIR"' EXIT
mkdir "$TMPDIR/assets"
tar -czf "$TMPDIR/meltingpot-assets-2.3.0.tar.gz" -C "$TMPDIR" assets
# Without a cache, so that no other installation gets this build.
.venv/bin/uv pip install --quiet --python "$1" --no-cache --no-deps -r requirements/meltingpot.txt
.venv/bin/uv pip install --quiet --python "$1" -r requirements/meltingpot.txt
