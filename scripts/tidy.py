"""Runs clang-tidy on every C++ file, skipping those that passed before and have not changed.

Usage: tidy.py BUILD_FOLDER CACHE_FOLDER
"""

import hashlib
import importlib.metadata
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = [
    ROOT / name
    for name in ("cpp", "bindings", "tests/cpp", "tests/support", "examples/cpp", "benchmarks/cpp")
]


@cache
def included_by(path: Path) -> frozenset[Path]:
    """`path` and the project's headers that it includes, at any depth."""
    names = re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
    headers = [folder / name for name in names for folder in FOLDERS if (folder / name).exists()]
    return frozenset([path]).union(*map(included_by, headers))


def clang_flags(command: str) -> list[str]:
    """What clang needs of GCC's command line. It cannot read GCC's precompiled header."""
    words = shlex.split(command)
    flags = [word for word in words if word.startswith(("-I", "-D", "-std"))]
    for position, word in enumerate(words):
        if word == "-isystem":
            flags += words[position : position + 2]
    # libstdc++ 12's stable_sort calls a function that it has itself deprecated.
    return [*flags, "-Wno-deprecated-declarations"]


def fingerprint(source: Path, flags: list[str]) -> str:
    digest = hashlib.sha256(" ".join(flags).replace(str(ROOT), "").encode())
    for package in ("clang-tidy", "torch", "nanobind"):
        digest.update(importlib.metadata.version(package).encode())
    configurations = [
        folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)
    ]
    for path in sorted([*included_by(source), *filter(Path.exists, configurations)]):
        digest.update(str(path.relative_to(ROOT)).encode() + path.read_bytes())
    return digest.hexdigest()


def check(source: Path, flags: list[str], cache_folder: Path) -> bool:
    passed = cache_folder / fingerprint(source, flags)
    if passed.exists():
        return True
    tidy = Path(sys.executable).with_name("clang-tidy")
    result = subprocess.run([tidy, "--quiet", source, "--", *flags], capture_output=True, text=True)
    if result.returncode == 0:
        passed.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main(build_folder: Path, cache_folder: Path) -> int:
    cache_folder.mkdir(parents=True, exist_ok=True)
    commands = json.loads((build_folder / "compile_commands.json").read_text())
    flags = {Path(entry["file"]).resolve(): clang_flags(entry["command"]) for entry in commands}
    sources = sorted(path for folder in FOLDERS for path in folder.rglob("*.cpp"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = list(pool.map(lambda path: check(path, flags[path], cache_folder), sources))
    print(f"clang-tidy: {sum(verdicts)} of {len(verdicts)} files are clean")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
