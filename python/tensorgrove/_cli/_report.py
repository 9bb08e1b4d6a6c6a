"""The steps and episodes of one environment's rollout, as tables and as a plot."""

from pathlib import Path
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from tensorgrove import TensorDict, unravel_key_to_tuple
from tensorgrove._base._optional import require
from tensorgrove.data import split_episodes

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_MOST_COLUMNS = 1000


class Episode(NamedTuple):
    returns: NDArray[numpy.float64]
    """After each step, the sum so far of each part of the reward."""
    ending: str


def episodes_of(rollout: TensorDict) -> list[Episode]:
    episodes = split_episodes(rollout.select("next"))
    return [
        Episode(steps["next", "reward"].reshape(len(steps), -1).double().cumsum(0).numpy(), ending)
        for steps, ending in zip(episodes, episodes.table()["ending"], strict=True)
    ]


def _numbers(values: NDArray[numpy.float64]) -> str:
    return " ".join(f"{value:.6g}" for value in values)


def _place(column: str) -> int:
    """Observations come first, and the action and its reward last."""
    name = column.partition("[")[0]
    return {"observation": 0, "action": 2, "next.reward": 3}.get(name, 1)


def steps_table(rollout: TensorDict) -> str:
    """A row for each step. An image would need thousands of columns, so it is only named."""
    wide = [
        key
        for key, leaf in rollout.items(include_nested=True, leaves_only=True)
        if leaf.numel() > _MOST_COLUMNS * len(rollout)
    ]
    frame = rollout.exclude(*wide).to_pandas(expand=True)
    # pandas leaves out the middle columns of a wide table, so the telling ones go to its edges.
    table = str(frame[sorted(frame.columns, key=_place)])
    names = ", ".join(".".join(unravel_key_to_tuple(key)) for key in wide)
    return f"{table}\nToo wide to show: {names}" if wide else table


def summary(episodes: list[Episode]) -> str:
    """A line for each episode, and the means of those that finished."""
    rows = [("episode", "steps", "return", "ending")]
    for number, (returns, ending) in enumerate(episodes, 1):
        rows.append((str(number), str(len(returns)), _numbers(returns[-1]), ending))
    if finished := [returns for returns, ending in episodes if ending != "unfinished"]:
        steps = numpy.mean([len(returns) for returns in finished])
        mean = numpy.mean([returns[-1] for returns in finished], axis=0)
        rows.append(("mean", f"{steps:.1f}", _numbers(mean), f"of {len(finished)} finished"))
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    return "\n".join("  ".join([*map(str.rjust, row, widths), row[-1]]) for row in rows)


def check_can_plot(path: Path) -> None:
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(f"{path} has an unknown suffix. Use one of {', '.join(_PLOT_SUFFIXES)}.")
    require("matplotlib", feature="A plot", package='"tensorgrove[plot]"')


def plot(episodes: list[Episode], title: str, path: Path, suffix: str) -> None:
    """Draws how the return grows in each episode, above the reward of each step."""
    from matplotlib.figure import Figure

    # A row of NaNs breaks the line between two episodes.
    gap = numpy.full((1, episodes[0].returns.shape[1]), numpy.nan)
    lengths = [len(episode.returns) for episode in episodes]
    ends = numpy.cumsum(lengths)
    steps = numpy.insert(numpy.arange(1, ends[-1] + 1), ends, ends)
    returns = numpy.concatenate([part for episode in episodes for part in (episode.returns, gap)])
    rewards = numpy.concatenate(
        [numpy.diff(episode.returns, axis=0, prepend=0) for episode in episodes]
    )

    figure = Figure(figsize=(8, 5), layout="constrained")
    figure.suptitle(title, parse_math=False, usetex=False)
    above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    above.plot(steps, returns, linewidth=1)
    above.plot(ends, [episode.returns[-1] for episode in episodes], ".", color="black")
    above.set(ylabel="Return of the episode so far")
    below.plot(numpy.arange(1, ends[-1] + 1), rewards, linewidth=1)
    below.set(xlabel="Step", ylabel="Reward")
    figure.savefig(path, format=suffix.removeprefix("."))
