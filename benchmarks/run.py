"""Runs the benchmarks, each in a process that sees its peer. Usage: run.py [NAME...]"""

import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = {
    "containers": "tensordict",
    "operations": "tensordict",
    "scaling": "tensordict",
    "rollouts": "torchrl",
    "batches": "torchrl",
    "native": "envpool",
    "memory": "torchrl",
}


def processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", info.read_text()) if info.exists() else []
    return names[0] if names else platform.processor()


def main(names: list[str]) -> int:
    if unknown := set(names) - set(PEERS):
        print(f"no such benchmark: {sorted(unknown)}; there are {list(PEERS)}", file=sys.stderr)
        return 2
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "gymnasium", "mujoco"))
    print(f"{processor()}; Python {platform.python_version()}, {packages}", flush=True)
    for name in names or PEERS:
        environment = {**os.environ, "PYTHONPATH": str(HERE.parent / ".peers" / PEERS[name])}
        subprocess.run(
            [sys.executable, "-W", "ignore", HERE / f"{name}.py"], env=environment, check=True
        )
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
