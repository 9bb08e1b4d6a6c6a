"""What the training examples share: options, environments, checkpoints and the learning curve.

The curve needs matplotlib, which is the extra `tensorgrove[plot]`.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from tensorgrove import TensorDict, envs

GOALS = {"CartPole-v1": 475.0, "Pendulum-v1": -200.0}
RECENT_EPISODES = 20
SECONDS_BETWEEN_CHECKPOINTS = 5


def mlp(inputs: int, outputs: int, activation: type[torch.nn.Module]) -> torch.nn.Sequential:
    linear = torch.nn.Linear
    return torch.nn.Sequential(
        linear(inputs, 64), activation(), linear(64, 64), activation(), linear(64, outputs)
    )


class Experiment:
    """One training run, which ends when the mean of the latest returns reaches a goal."""

    def __init__(self, name: str, description: str | None, task: str) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--env", default=task, help=f"a Gymnasium task, by default {task}")
        parser.add_argument("--goal", type=float, help="the mean return at which to stop")
        parser.add_argument("--frames", type=int, default=1_000_000, help="the most to collect")
        parser.add_argument("--seed", type=int, default=0)
        parser.add_argument("--name", default=name, help="it writes NAME.pt and NAME.png")
        parser.add_argument("--resume", action="store_true", help="go on from NAME.pt")
        self.options = options = parser.parse_args()
        self.checkpoint = Path(f"{options.name}.pt")
        if options.resume and not self.checkpoint.exists():
            parser.error(f"there is no {self.checkpoint} to resume")
        self.goal = GOALS.get(options.env, float("inf")) if options.goal is None else options.goal
        self.returns: list[float] = []
        # The mean of the latest returns, by the number of frames.
        self.curve: dict[int, float] = {}
        torch.manual_seed(options.seed)
        torch.set_num_threads(1)  # More would only slow networks this small.

    def make_env(self, count: int) -> envs.EnvBase:
        """`count` copies of the task, whose episodes sum their rewards."""
        name, encoding = self.options.env, {"categorical_action_encoding": True}
        if name in envs.NativeEnv.available_envs:
            base = envs.NativeEnv(name, count, **encoding)
        else:
            base = envs.SerialEnv(count, lambda: envs.GymEnv(name, **encoding))
        env = envs.TransformedEnv(base, envs.Compose(envs.DoubleToFloat(), envs.RewardSum()))
        env.set_seed(self.options.seed)
        return env

    def start(self, **parts: Any) -> None:
        """Names all that a checkpoint holds, with the collector, and resumes if asked to."""
        self.parts = parts
        if self.options.resume:
            state = torch.load(self.checkpoint)
            for name, part in parts.items():
                part.load_state_dict(state[name])
            self.returns, self.curve = state["returns"], state["curve"]
            torch.set_rng_state(state["generator"])
            parts["collector"].set_seed(self.options.seed + parts["collector"].frames)
            print(f"Resumed at {parts['collector'].frames:,} frames")
        self.started = self.saved = time.perf_counter()

    def is_solved(self, batch: TensorDict) -> bool:
        """Notes the episodes that end in `batch`, and saves a checkpoint when one is due."""
        if not (done := batch["next", "done"]).any():
            return False
        self.returns += batch["next", "episode_reward"][done].tolist()
        mean = statistics.fmean(self.returns[-RECENT_EPISODES:])
        self.curve[self.parts["collector"].frames] = mean
        if time.perf_counter() > self.saved + SECONDS_BETWEEN_CHECKPOINTS:
            self.save()
        return len(self.returns) >= RECENT_EPISODES and mean >= self.goal

    def save(self) -> None:
        state = {name: part.state_dict() for name, part in self.parts.items()}
        state |= {"returns": self.returns, "curve": self.curve, "generator": torch.get_rng_state()}
        # Renamed into place, so that an interrupted save leaves the last one whole.
        draft = self.checkpoint.with_suffix(".part")
        torch.save(state, draft)
        draft.replace(self.checkpoint)
        self.saved = time.perf_counter()
        mean = statistics.fmean(self.returns[-RECENT_EPISODES:] or [float("nan")])
        print(f"{self.parts['collector'].frames:9,} frames: mean return {mean:.1f}")

    def finish(self) -> None:
        """Saves a last checkpoint, and draws the learning curve."""
        seconds = time.perf_counter() - self.started
        self.save()
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.add_subplot(title=self.options.env, xlabel="Frames", ylabel="Mean return")
        axes.plot(list(self.curve), list(self.curve.values()))
        if self.goal < float("inf"):
            axes.axhline(self.goal, color="grey", linestyle="--")
        figure.savefig(picture := f"{self.options.name}.png")
        is_solved = bool(self.curve) and self.curve[max(self.curve)] >= self.goal
        print(f"{'Solved in' if is_solved else 'Stopped after'} {seconds:.1f} s. See {picture}")
