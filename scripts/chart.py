"""Prints docs/speed.svg, the README's chart, from the tables of docs/performance.md."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).parents[1] / "docs/performance.md"


class Bar(NamedTuple):
    label: str
    section: str
    row: str | None = None
    """With none, the geometric mean of the section's first table."""
    column: str = "Speed-up"


JOBS = ("PPO", "PPO, 16 environments", "DQN", "SAC", "SAC, 256 x 256")
Panels = dict[str, list[Bar]]
# The panels of a row share a scale.
ROWS: list[Panels] = [
    {
        f"Whole training runs: times as fast as {peer}": [
            Bar(job, "Training", job, column) for job in JOBS
        ]
        for peer, column in (("TorchRL", "Captured, speed-up"), ("SB3", "Captured, over SB3"))
    },
    {
        "Single calls: times as fast as tensordict": [
            Bar("Containers", "Containers"),
            Bar("Tensorclasses, stacks", "Tensorclasses, lazy stacks and wide containers"),
            Bar("Modules, parameters", "Modules and parameters"),
            Bar("Storage, tables", "Storage"),
        ],
        "Rollouts: times as fast as TorchRL": [
            Bar("CartPole", "Rollouts", "CartPole-v1"),
            Bar("Three transforms", "Rollouts", "CartPole-v1, three transforms"),
            Bar("Two worker processes", "Rollouts", "`ParallelEnv` of 2 CartPoles"),
            Bar("HalfCheetah", "Rollouts", "HalfCheetah-v4"),
        ],
    },
]
PANEL_WIDTH, LABEL_WIDTH, LONGEST_BAR, LINE, MARGIN = 410, 170, 180, 24, 16


def ratio(bar: Bar) -> float:
    text = PAGE.read_text().partition(f"# {bar.section}\n")[2]
    table = next(block for block in text.split("\n\n") if block.startswith("|"))
    head, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
    )
    figures = {row[0]: float(row[head.index(bar.column)]) for row in rows}
    return figures[bar.row] if bar.row else statistics.geometric_mean(figures.values())


def shapes(panels: Panels, top: int) -> Iterator[str]:
    scale = LONGEST_BAR / max(ratio(bar) for bars in panels.values() for bar in bars)
    for column, (title, bars) in enumerate(panels.items()):
        x, y = column * PANEL_WIDTH + MARGIN, top + 14
        yield f'<text x="{x}" y="{y}" font-weight="bold">{title}</text>'
        for bar in bars:
            value = ratio(bar)
            y, start, length = y + LINE, x + LABEL_WIDTH, round(value * scale)
            figure = f"{value:.{0 if value >= 10 else 1}f}"
            yield f'<text x="{x}" y="{y}">{bar.label}</text>'
            yield f'<rect x="{start}" y="{y - 13}" width="{length}" height="16" fill="#2d8659"/>'
            yield f'<text x="{start + length + 6}" y="{y}">{figure}</text>'


def chart() -> str:
    parts: list[str] = []
    height, width = MARGIN, PANEL_WIDTH * 2
    for panels in ROWS:
        parts += shapes(panels, height)
        height += LINE * (1 + max(map(len, panels.values()))) + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'width="{width}" font-family="Helvetica, Arial, sans-serif" font-size="14" '
            'fill="#1f2328">',
            f'<rect width="{width}" height="{height}" rx="8" fill="#f6f8fa"/>',
            *parts,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    print(chart())
