#!/usr/bin/env bash
# Builds and tests with the Python and the torch of requirements/matrix/ROW.txt, in .venvs/ROW.
# Usage: matrix.sh ROW [TEST_FILE...]
#
# The file's line "# python:" names the interpreter. Each line "# pytest:" has arguments that leave out
# the tests whose packages have no build for it.
set -euo pipefail
cd "$(dirname "$0")/.."

row=$1
requirements=requirements/matrix/$row.txt
folder=$PWD/.venvs/$row
uv=$PWD/.venv/bin/uv

if [[ ! -x $folder/bin/python ]]; then
  interpreter=$(scripts/find_python.sh "$(sed -n 's/^# python: //p' "$requirements")")
  "$uv" venv --quiet --python "$interpreter" "$folder"
fi
export PATH=$folder/bin:$PATH
install=("$uv" pip install --quiet --compile-bytecode --python "$folder/bin/python")
# Some of these are very slow to build from source. gym has no wheel, and nothing to compile.
"${install[@]}" --only-binary :all: --no-binary gym -r "$requirements"

# Through this link, rows with one torch release share what ccache has of the library.
release=$(sed -n 's/^torch==//p' "$requirements")
mkdir -p build
ln -sfn "$(echo "$folder"/lib/python*/site-packages/torch)" "build/torch-$release"
"${install[@]}" --no-build-isolation --no-deps --reinstall-package tensorgrove --editable . \
  -C "build-dir=build/$row" -C "cmake.define.TORCH_ROOT=$PWD/build/torch-$release"

# Without this, one package that asks for the GIL would turn it on for the whole run.
if python -c 'import sysconfig; exit(not sysconfig.get_config_var("Py_GIL_DISABLED"))'; then
  export PYTHON_GIL=0
fi
sed -n 's/^# pytest: //p' "$requirements" | OMP_NUM_THREADS=1 xargs pytest -q -p no:cacheprovider \
  --numprocesses "${CMAKE_BUILD_PARALLEL_LEVEL:-auto}" --maxprocesses 4 --dist loadfile "${@:2}"
