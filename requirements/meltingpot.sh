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
install=(.venv/bin/uv pip install --quiet --python "$1" --no-deps --build-constraint requirements/dev.txt)
# Without a cache, so that no other installation gets this build.
"${install[@]}" --no-cache --constraint requirements/meltingpot.txt dm-meltingpot
"${install[@]}" -r requirements/meltingpot.txt
