#!/usr/bin/env bash
# Compiles and links the library and the extension with toolchains whose output cannot run here.
# Usage: portability.sh clang|aarch64     Needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$PWD/build/portability-$1
export PATH=$PWD/.venv/bin:$PATH
conda() { [[ -d $1 ]] || micromamba create --quiet --yes --channel conda-forge --prefix "$@"; }

case $1 in
  clang)
    # libc++ 20 is the first that parses floats. torch's libraries for Linux need libstdc++.
    conda "$work/compiler" clangxx=20 libcxx-devel=20 zlib
    export CXX=$work/compiler/bin/clang++ CXXFLAGS=-stdlib=libc++
    defines=("CMAKE_PREFIX_PATH=$work/compiler")
    ;;
  aarch64)
    conda "$work/compiler" gxx_linux-aarch64=14 sysroot_linux-aarch64=2.28
    conda "$work/libraries" --platform linux-aarch64 --no-deps zlib libzlib
    uv pip install --quiet --python .venv/bin/python --python-platform aarch64-manylinux_2_28 \
      --target "$work/torch" --no-deps "$(grep -o '^torch==[0-9.]*' requirements/dev.txt)"
    export CXX=$work/compiler/bin/aarch64-conda-linux-gnu-g++
    defines=("CMAKE_PREFIX_PATH=$work/libraries" "TORCH_ROOT=$work/torch/torch")
    ;;
  *) echo "There is no toolchain called $1" >&2 && exit 2 ;;
esac

# With no optimisation, which would double the time.
defines+=(CMAKE_BUILD_TYPE=None TENSORGROVE_PYTHON=ON TENSORGROVE_WERROR=ON
  "Python_EXECUTABLE=$PWD/.venv/bin/python"
  CMAKE_DISABLE_FIND_PACKAGE_BZip2=ON CMAKE_DISABLE_FIND_PACKAGE_LibLZMA=ON)
cmake -S . -B "$work/cmake" -G Ninja --log-level=WARNING "${defines[@]/#/-D}"
cmake --build "$work/cmake" -- -k 0
