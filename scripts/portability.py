"""Compiles the library and the extension for platforms on which they are not run.

Usage: portability.py BUILD_FOLDER. It needs micromamba, for the compilers.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tidy import ROOT, clang_flags

# The packages of each toolchain, and its command. torch's libraries for Linux need libstdc++, so
# nothing can be linked with libc++. Its release 20 is the first that parses floats.
TOOLCHAINS = {
    "clang": (
        ["clangxx=20", "libcxx-devel=20"],
        ["clang++", "-stdlib=libc++", "-fsyntax-only"],
    ),
    "aarch64": (
        ["gxx_linux-aarch64=14"],
        ["aarch64-conda-linux-gnu-g++", "-c", "-o", os.devnull],
    ),
}


def count_failures(name: str, sources: dict[Path, list[str]]) -> int:
    packages, (program, *options) = TOOLCHAINS[name]
    prefix = ROOT / "build" / f"toolchain-{name}"
    if not prefix.exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", prefix, *packages, "zlib"], check=True)

    def fails(source: Path) -> bool:
        headers = ["-idirafter", str(prefix / "include")]
        command = [str(prefix / "bin" / program), *options, *headers, *sources[source], str(source)]
        return subprocess.run(command, cwd=ROOT).returncode != 0

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = sum(pool.map(fails, sources))
    print(f"{name}: {len(sources) - failures} of {len(sources)} files compile")
    return failures


def main(build_folder: Path) -> int:
    sources = {}
    for entry in json.loads((build_folder / "compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        if any(path.is_relative_to(ROOT / folder) for folder in ("cpp", "bindings")):
            # Those two libraries are optional, and the toolchains lack their headers.
            optional = ("-DTENSORGROVE_BZIP2", "-DTENSORGROVE_LZMA")
            sources[path] = [it for it in clang_flags(entry["command"]) if it not in optional]
    return int(sum(count_failures(name, sources) for name in TOOLCHAINS) > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
