#!/usr/bin/env bash
# Fuzzes the readers of files with libFuzzer for SECONDS. It needs clang 16 or later, as CLANG or
# clang++, and the library in build/dev. What it finds lands in tests/formats/damaged, where the
# C++ tests replay it.
set -euo pipefail
cd "$(dirname "$0")/.."

clang=${CLANG:-clang++}
torch=$(.venv/bin/python -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])")
folder=build/fuzz
mkdir -p "$folder/corpus"

# Only the readers are instrumented. The rest comes from the library.
readers=(json json_parser zip compression tree folder_format folder_reader json_schema ragged mmap
  consolidated safetensors memmap)
sources=(tests/cpp/fuzz/target.cpp cpp/tensorgrove/tables/{from_table.cpp,csv/*.cpp})
for name in "${readers[@]}"; do sources+=("cpp/tensorgrove/storage/$name.cpp"); done
flags=(-std=c++20 -O1 -g1 -w -fsanitize=address,undefined,fuzzer -fno-sanitize=vptr,function -fno-sanitize-recover=all)
objects=()
for source in "${sources[@]}"; do
  object=$folder/$(basename "$source").o
  objects+=("$object")
  # The library is rebuilt after any change of a header, so it stands for them.
  [[ $object -nt $source && $object -nt build/dev/cpp/libtensorgrove.so ]] || "$clang" "${flags[@]}" -DTENSORGROVE_BZIP2 -DTENSORGROVE_LZMA \
    -Icpp -Itests/cpp -isystem "$torch/include" -c "$source" -o "$object"
done
"$clang" "${flags[@]}" "${objects[@]}" -o "$folder/fuzz" -Lbuild/dev/cpp -L"$torch/lib" \
  -Wl,-rpath,"$PWD/build/dev/cpp:$torch/lib" -ltensorgrove -lc10 -ltorch_cpu -lz -lbz2 -llzma

PYTHONPATH=tests .venv/bin/python -m support.fuzz_seeds "$folder/corpus"
ASAN_OPTIONS=allocator_may_return_null=1:detect_odr_violation=0 "$folder/fuzz" -max_total_time="${1:-300}" \
  -max_len=4096 -timeout=10 -malloc_limit_mb=100000000 -artifact_prefix=tests/formats/damaged/ "$folder/corpus"
