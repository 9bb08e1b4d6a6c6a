#!/usr/bin/env bash
# Tests and benchmarks on a machine that has a GPU, torch and a C++ compiler, but no network.
# Usage: gpu.sh wheelhouse | gpu.sh run ARGUMENT... | gpu.sh run-with-peers ARGUMENT...
#
# `wheelhouse` fills that folder, where there is a network. The others install it and the package
# into build/gpu, and then start PYTHON, by default python3, with the arguments.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ $1 == wheelhouse ]]; then
  python=$(scripts/find_python.sh 3.12)
  rm -rf wheelhouse
  for group in tools peers; do
    "$python" -m pip wheel --quiet --disable-pip-version-check --no-deps \
      --constraint requirements/dev.txt --constraint requirements/peers/torchrl.txt \
      --requirement "requirements/gpu/$group.txt" --wheel-dir "wheelhouse/$group"
  done
  du -sh wheelhouse
  exit
fi

if [[ ! -d wheelhouse ]]; then
  echo "There is no wheelhouse. Run \`make wheelhouse\` where there is a network, and copy it here." >&2
  exit 1
fi
python=${PYTHON:-python3}
folder=$PWD/build/gpu
install=("$python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore
  --no-index --no-deps --no-build-isolation --upgrade)
for group in tools peers; do
  [[ $folder/$group/.ready -nt wheelhouse/$group ]] && continue
  "${install[@]}" --target "$folder/$group" "wheelhouse/$group"/*.whl
  touch "$folder/$group/.ready"
done

export PATH=$folder/tools/bin:$PATH PYTHONPATH=$folder/package:$folder/tools
"${install[@]}" --target "$folder/package" --config-settings "build-dir=$folder/cmake" .
if [[ $1 == run-with-peers ]]; then
  PYTHONPATH+=:$folder/peers
fi
exec "$python" "${@:2}"
