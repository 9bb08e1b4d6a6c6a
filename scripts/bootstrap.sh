#!/usr/bin/env bash
# Gets the system packages that development needs, and creates .venv with an installer in it.
# With the argument `demo`, it gets only those that the library needs.
set -euo pipefail
cd "$(dirname "$0")/.."

has_header() { echo "#include <$1>" | c++ -x c++ -std=c++20 -E - >/dev/null 2>&1; }

missing=()
command -v c++ >/dev/null || missing+=(g++)
has_header zlib.h || missing+=(zlib1g-dev)
if [[ ${1:-} != demo ]]; then
  has_header gtest/gtest.h || missing+=(libgtest-dev)
  has_header benchmark/benchmark.h || missing+=(libbenchmark-dev)
  has_header bzlib.h || missing+=(libbz2-dev)
  has_header lzma.h || missing+=(liblzma-dev)
fi
required=${#missing[@]}
if [[ ${1:-} != demo ]]; then
  # The tests start Redis servers of their own. redis-tools has the server's program, under the name
  # redis-check-rdb. The package redis-server adds only a link to it and a system service.
  command -v redis-server redis-check-rdb >/dev/null || missing+=(redis-tools)
  command -v ccache >/dev/null || missing+=(ccache)
  # MuJoCo renders with it where there is no display.
  if [[ $(uname) == Linux ]] && ! PATH=$PATH:/sbin ldconfig -p | grep libOSMesa >/dev/null; then
    missing+=(libosmesa6)
  fi
fi
if ((${#missing[@]})); then
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  if command -v apt-get >/dev/null; then
    echo "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq "${missing[@]}" >/dev/null
  elif ((required)); then
    echo "Install these, or your system's equivalents, and try again: ${missing[*]}" >&2
    exit 1
  else
    echo "Going on without ${missing[*]}" >&2
  fi
fi

# 3.12 or later where there is one: method calls are faster there. PYTHON overrides the choice.
find_python() {
  local minor candidate
  for minor in 13 12 14 11 10; do
    for candidate in "python3.$minor" "${PYENV_ROOT:-$HOME/.pyenv}/versions/3.$minor".*/bin/python; do
      if "$candidate" -c 'import ensurepip, venv' 2>/dev/null; then
        echo "$candidate"
        return
      fi
    done
  done
  echo "tensorgrove needs Python 3.10 or later, with its venv module." >&2
  return 1
}

if [[ ! -x .venv/bin/uv ]]; then
  python=${PYTHON:-$(find_python)}
  "$python" -m venv .venv
  .venv/bin/python -m pip install --quiet --disable-pip-version-check \
    --constraint requirements/dev.txt uv
fi
