"""Prints docs/speed.svg, the README's chart, from the tables of docs/performance.md."""

import statistics
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).parents[1] / "docs/performance.md"


class Bar(NamedTuple):
    label: str
    section: str
    row: str | None = None
    """With none, the geometric mean of the whole section."""


PANELS = {
    "tensordict": [
        Bar("Containers", "Containers"),
        Bar("Tensorclasses, stacks", "Tensorclasses, lazy stacks and wide containers"),
        Bar("Modules, parameters", "Modules and parameters"),
        Bar("Storage, tables", "Storage"),
    ],
    "TorchRL": [
        Bar("CartPole", "Rollouts", "CartPole-v1"),
        Bar("Two worker processes", "Batches and transforms", "ParallelEnv of 2"),
        Bar("Three transforms", "Batches and transforms", "Three transforms"),
        Bar("HalfCheetah", "Rollouts", "HalfCheetah-v4"),
        Bar("The same with PPO's actor", "Captured rollouts", "HalfCheetah-v5"),
    ],
}
PANEL_WIDTH, LABEL_WIDTH, LONGEST_BAR, LINE, MARGIN = 410, 170, 180, 24, 16


def speed_ups(section: str, peer: str) -> dict[str, float]:
    """The first speed-up of each row, in the section's tables that have a column for `peer`."""
    text = PAGE.read_text().partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    found: dict[str, float] = {}
    for block in text.split("\n\n"):
        head, *rows = (
            [cell.strip() for cell in line.split("|")[1:-1]] for line in block.split("\n")
        )
        if peer in head and "Speed-up" in head:
            found |= {row[0]: float(row[head.index("Speed-up")]) for row in rows[1:] if row}
    return found


def ratio(bar: Bar, peer: str) -> float:
    rows = speed_ups(bar.section, peer)
    chosen = [value for name, value in rows.items() if name.startswith(bar.row or "")]
    if not chosen:
        raise LookupError(f"{PAGE.name} has no figure for {bar}")
    return chosen[0] if bar.row else statistics.geometric_mean(chosen)


def chart() -> str:
    ratios = {bar: ratio(bar, peer) for peer, bars in PANELS.items() for bar in bars}
    scale = LONGEST_BAR / max(ratios.values())
    width = PANEL_WIDTH * len(PANELS)
    height = LINE * (1 + max(map(len, PANELS.values()))) + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="14" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" rx="8" fill="#f6f8fa"/>',
    ]
    for column, (peer, bars) in enumerate(PANELS.items()):
        x, y = column * PANEL_WIDTH + MARGIN, MARGIN + 14
        parts.append(f'<text x="{x}" y="{y}" font-weight="bold">Times as fast as {peer}</text>')
        for bar in bars:
            y, start, length = y + LINE, x + LABEL_WIDTH, round(ratios[bar] * scale)
            figure = f"{ratios[bar]:.{0 if ratios[bar] >= 10 else 1}f}"
            parts += [
                f'<text x="{x}" y="{y}">{bar.label}</text>',
                f'<rect x="{start}" y="{y - 13}" width="{length}" height="16" fill="#2d8659"/>',
                f'<text x="{start + length + 6}" y="{y}">{figure}</text>',
            ]
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(chart())
