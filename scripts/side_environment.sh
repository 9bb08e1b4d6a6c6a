#!/usr/bin/env bash
# Creates .venvs/NAME from the lock requirements/NAME.txt, for simulators whose pins conflict.
#
# It sees .venv behind its own packages, and so uses the same build and the same torch. If NAME.in
# has a line "# python: 3.10", it is instead a bare interpreter of that version, for a simulator that
# runs as a child. If requirements/NAME.sh exists, that installs the packages; it gets the interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."

name=$1
folder=.venvs/$name
version=$(sed -n 's/^# python: //p' "requirements/$name.in")

python=.venv/bin/python
[[ -z $version ]] || python=$(scripts/find_python.sh "$version")
.venv/bin/uv venv --quiet --clear --python "$python" "$folder"
if [[ -f requirements/$name.sh ]]; then
  bash "requirements/$name.sh" "$PWD/$folder/bin/python"
else
  .venv/bin/uv pip install --quiet --compile-bytecode --python "$folder/bin/python" \
    --no-deps --build-constraint requirements/dev.txt -r "requirements/$name.txt"
fi
if [[ -z $version ]]; then
  packages='import sysconfig; print(sysconfig.get_path("purelib"))'
  echo "import site; site.addsitedir('$(.venv/bin/python -c "$packages")')" \
    >"$("$folder/bin/python" -c "$packages")/zz_main.pth"
fi
touch "$folder/.ready"
