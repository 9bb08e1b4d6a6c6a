"""Whole runs of each command, start-up included, beside a script that does its work."""

import os
import resource
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from tensorgrove import TensorDict
from timing import print_header, print_row

ROUNDS = 2
ROLLOUT = "from torchrl.envs import GymEnv; env = GymEnv('CartPole-v1')"
ROLLOUT += "; print(env.rollout(1000, break_when_any_done=False))"
SCRIPTS = {
    "--version": "import torch",
    "envs": "from torchrl.envs.utils import get_available_libraries as found; print(found())",
    "run containers.py": "import tensordict",
    "run environments.py": "import torchrl.envs, torchrl.collectors, torchrl.objectives",
    "rollout CartPole-v1": ROLLOUT,
    "inspect saved --stats": "import tensordict; print(tensordict.load('saved').sum())",
    "inspect small.csv": "import pandas; pandas.read_csv('small.csv').info()",
    "convert small.csv out.parquet": "import pandas; pandas.read_csv('small.csv').to_parquet('b')",
    "convert big.csv out.parquet": "import pandas; pandas.read_csv('big.csv').to_parquet('b')",
    "convert big.parquet out.csv": "import pandas; pandas.read_parquet('big.parquet').to_csv('b')",
}


def write_inputs(folder: Path) -> None:
    rows = 300_007
    td = TensorDict({f"x{n}": torch.randn(rows) for n in range(7)}, [rows])
    td["id"] = torch.arange(rows)
    td.save(folder / "saved")
    td["text"] = [f"row é {n}" for n in range(rows)]
    td[:101].to_csv(folder / "small.csv")
    td.to_csv(folder / "big.csv")
    td.to_parquet(folder / "big.parquet")
    for name in ("containers.py", "environments.py"):
        (folder / name).write_text(SCRIPTS[f"run {name}"])


def seconds(arguments: list[str], folder: str) -> float:
    """The processor's time for a Python with these arguments."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    variables = {**os.environ, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    print_header("Commands, CPU seconds", "Command", "Script", "Its time", "Ours", "Speed-up")
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for command, script in SCRIPTS.items():
            sides = ["-c", script], ["-m", "tensorgrove", *shlex.split(command)]
            laps = [[seconds(side, folder) for side in sides] for _ in range(ROUNDS)]
            theirs, ours = map(min, zip(*laps, strict=True))
            figures = f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.1f}"
            print_row(f"`{command}`", f"`{script}`", *figures)


if __name__ == "__main__":
    main()
