#!/usr/bin/env bash
# Builds one wheel in dist/ that holds a build for each of these torch minors.
# Usage: wheel.sh PYTHON_VERSION TORCH_MINOR...     Needs micromamba.
#
# Like torch's wheels, it runs on glibc 2.28. conda-forge's GCC compiles against that on any system.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$PWD/build/wheel
uv=$PWD/.venv/bin/uv
machine=$(uname -m)
subdir=linux-${machine/x86_64/64}
conda() { [[ -d $1 ]] || micromamba create --quiet --yes --channel conda-forge --prefix "$@"; }
conda "$work/compiler" "gxx_$subdir=12" "sysroot_$subdir=2.28" zlib bzip2 liblzma-static

# Such systems have GCC 7's C++ library. What is newer is linked in, as Red Hat's toolsets do.
conda "$work/oldest" --no-deps libstdcxx-ng=7
compiler=$work/compiler/bin/$machine-conda-linux-gnu-g++
mkdir -p "$work/link"
echo "INPUT($work/oldest/lib/libstdc++.so.6 $("$compiler" -print-file-name=libstdc++.a))" \
  >"$work/link/libstdc++.so"
export CXX=$compiler LDFLAGS="-L$work/link -Wl,--exclude-libs,ALL"

tools=$work/python$1
[[ -d $tools ]] || "$uv" venv --quiet --python "$(scripts/find_python.sh "$1")" "$tools"
"$uv" pip install --quiet --python "$tools/bin/python" --constraint requirements/dev.txt \
  auditwheel cmake nanobind ninja numpy patchelf scikit-build-core wheel
export PATH=$tools/bin:$PATH

rm -rf "$work/parts" "$work/merged"
for minor in "${@:2}"; do
  echo "Building for Python $1 and torch $minor"
  # One path for all Pythons lets ccache reuse the library, which includes no Python header.
  torch=$work/torch-$minor
  "$uv" pip install --quiet --python "$tools/bin/python" --target "$torch" --no-deps --reinstall \
    "torch==$minor.*"
  defines=(
    "TORCH_ROOT=$torch/torch" "CMAKE_PREFIX_PATH=$work/compiler"
    "ZLIB_LIBRARY=$work/compiler/lib/libz.a" "BZIP2_LIBRARY_RELEASE=$work/compiler/lib/libbz2.a"
    "LIBLZMA_LIBRARY=$work/compiler/lib/liblzma.a"
    # Without these, a wheel would silently lack some kinds of archive.
    CMAKE_REQUIRE_FIND_PACKAGE_BZip2=ON CMAKE_REQUIRE_FIND_PACKAGE_LibLZMA=ON
  )
  "$uv" build --quiet --wheel --no-build-isolation --python "$tools/bin/python" \
    --out-dir "$work/parts/$minor" -C "build-dir=$work/cmake-$1-$minor" \
    "${defines[@]/#/--config-setting=cmake.define.}"
  # The parts differ only in their folder of tensorgrove/_builds.
  wheel unpack --dest "$work/merged" "$work/parts/$minor"/*.whl >/dev/null
done
wheel pack --dest-dir "$work/parts" "$work/merged"/* >/dev/null
auditwheel repair --plat "manylinux_2_28_$machine" --only-plat --wheel-dir dist \
  --exclude 'libtorch*' --exclude libc10.so --exclude libtensorgrove.so "$work/parts"/*.whl
