#!/usr/bin/env bash
# Prints an interpreter of a version such as 3.10 or 3.14t: from the path, from pyenv, or installed
# with micromamba. Failing those it prints the version, which uv then looks for.
set -euo pipefail
cd "$(dirname "$0")/.."

version=$1
installed=$PWD/.venvs/python$version
for candidate in "python$version" "$installed/bin/python" \
  "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
  if "$candidate" -c 'import sys; print(sys.executable)' 2>/dev/null; then exit; fi
done

package=python=$version
[[ $version != *t ]] || package=python-freethreading=${version%t}
if command -v micromamba >/dev/null &&
  micromamba create --quiet --yes --prefix "$installed" --channel conda-forge "$package" >&2; then
  echo "$installed/bin/python"
else
  echo "$version"
fi
