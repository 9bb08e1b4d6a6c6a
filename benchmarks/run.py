"""Runs the benchmarks, each in a process that sees its peer. Usage: run.py [NAME...]"""

import json
import os
import platform
import re
import subprocess
import sys
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

from timing import print_header, print_row

HERE = Path(__file__).resolve().parent
PEERS = {
    "containers": "tensordict",
    "operations": "tensordict",
    "limits": "tensordict",
    "everyday": "tensordict",
    "sweep": "tensordict",
    "commands": "torchrl",
    "variations": "tensordict",
    "large": "tensordict",
    "importing": "tensordict",
    "modules": "tensordict",
    "compiled": "tensordict",
    "tables": "tensordict",
    "parameters": "tensordict",
    "growth": "tensordict",
    "storage": "tensordict",
    "redis_rows": "tensordict",
    "saving": "tensordict",
    "distributed": "tensordict",
    "rollouts": "torchrl",
    "stepping": "torchrl",
    "batches": "torchrl",
    "collection": "torchrl",
    "capture": "torchrl",
    "atari": "torchrl",
    "native": "torchrl",
    "mujoco_tasks": "torchrl",
    "replay": "torchrl",
    "returns": "torchrl",
    "episodes": "torchrl",
    "training": "torchrl",
    "memory": "torchrl",
    "accelerator": "torchrl",
    "waits": "torchrl",
    "simulators": "torchrl",
}
NAMES = ["cpp", *PEERS]
# The simulators that live in a side environment, which `make test-simulators` builds.
SIDE_GROUPS = {"brax": "jax", "jumanji": "jax", "genesis": "genesis", "meltingpot": "meltingpot"}


def processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", info.read_text()) if info.exists() else []
    return names[0] if names else platform.processor()


def run(python: str | Path, code: str, peer: str) -> None:
    path = os.pathsep.join(map(str, (HERE, HERE.parent / ".peers" / peer)))
    # TorchRL would log between the rows of a table.
    variables = {**os.environ, "PYTHONPATH": path, "RL_LOGGING_LEVEL": "WARNING"}
    subprocess.run([python, "-W", "ignore", "-c", code], env=variables, check=True)


def running(script: Path) -> str:
    # Its folder stays off the path, where a script would hide the simulator that it is named for.
    return f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"


def run_cpp() -> None:
    program = HERE.parent / "build/dev/benchmarks/cpp/tensorgrove_benchmarks"
    options = ["min_time=0.02", "repetitions=30", "enable_random_interleaving=true", "format=json"]
    report = subprocess.check_output([program, *(f"--benchmark_{option}" for option in options)])
    laps = [lap for lap in json.loads(report)["benchmarks"] if lap["run_type"] == "iteration"]
    times = defaultdict(list)
    for lap in sorted(laps, key=lambda lap: (lap["family_index"], lap["name"])):
        items = lap.get("items_per_second")
        times[lap["name"]].append(1e9 / items if items else lap["real_time"])
    print_header("C++, nanoseconds a call, or a step of one environment", "Benchmark", "Time")
    for name, own in times.items():
        print_row(name, f"{min(own):.0f}")
    sys.stdout.flush()
    subprocess.run([program.with_name("tensorgrove_sweep")], check=True)


def run_simulators() -> None:
    run(sys.executable, "import simulator_timing; simulator_timing.print_title()", "torchrl")
    for script in sorted((HERE / "simulators").glob("*.py")):
        group = SIDE_GROUPS.get(script.stem)
        python = HERE.parent / ".venvs" / group / "bin/python" if group else sys.executable
        run(python, running(script), "torchrl")


def main(names: list[str]) -> int:
    if unknown := set(names) - set(NAMES):
        print(f"no such benchmark: {sorted(unknown)}; there are {NAMES}", file=sys.stderr)
        return 2
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "gymnasium", "mujoco"))
    print(f"{processor()}; Python {platform.python_version()}, {packages}", flush=True)
    for name in names or NAMES:
        if name == "cpp":
            run_cpp()
        elif name == "simulators":
            run_simulators()
        else:
            run(sys.executable, running(HERE / f"{name}.py"), PEERS[name])
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
