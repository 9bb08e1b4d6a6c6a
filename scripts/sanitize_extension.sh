#!/usr/bin/env bash
# Builds the extension with AddressSanitizer and UndefinedBehaviorSanitizer, and runs pytest on it
# with these arguments.
set -euo pipefail
cd "$(dirname "$0")/.."

build=build/sanitize-extension
.venv/bin/cmake -S . -B $build -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None \
  -DPython_EXECUTABLE="$PWD/.venv/bin/python" -DTENSORGROVE_PYTHON=ON -DTENSORGROVE_SANITIZE=ON
.venv/bin/cmake --build $build

# An environment that has the packages of .venv, but this extension in place of its own.
.venv/bin/python -m venv --clear --without-pip $build/venv
packages_of() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
packages=$(packages_of $build/venv)
packages_of .venv >"$packages/development.pth"
.venv/bin/cmake --install $build --prefix "$packages" >/dev/null
ln -s "$PWD"/python/tensorgrove/* "$packages/tensorgrove"

# Python is not built with the sanitizer, so its runtime must load first, and with it the C++ one,
# whose exceptions it intercepts. The interpreter frees little at exit, so leaks cannot be told.
export LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)"
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:abort_on_error=1
export UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1
export PYTHONMALLOC=malloc OMP_NUM_THREADS=1
exec $build/venv/bin/python -m pytest -q --capture=sys "$@"
