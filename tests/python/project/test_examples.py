"""The examples on containers run, and print what their comments promise."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples/python"

LINES = {
    "keys": [
        "columns: ['air/temperature', 'wind/gust', 'wind/speed']",
        "shared: True",
        "air: ['fahrenheit', 'temperature']",
        "refused: ",
    ],
    "shapes": [
        "in rounds: batch [4, 3, 2], board [4, 3, 2, 8, 8]",
        "names by turn: ['turn', 'game']",
        "picked scores: [5.0, 6.0, 15.0, 19.0]",
        "rank: [4, 6]",
    ],
    "slicing": [
        "largest first: Jupiter, Earth, Venus, Mars, Mercury",
        "planned: [True, True, False, False, False]",
        "replanned: Venus, Mars",
    ],
    "row_by_row": [
        "rebound: [0.0, 0.0, 0.0, 5.0, 0.0, 0.0]",
        "event: [None, None, None, 'bounce', None, None]",
        "allocated: [1000, 2]",
    ],
    "streams": ["gyroscope: [3, 4, 3]", "batch: [3, -1]", "lengths: [1, 2, 4]"],
    "mapped_tensors": [
        "files: ['meta.json', 'rain.memmap', 'wind.memmap']",
        "seen: 42.0",
        "days of snow: 31",
        "years written: [7]",
    ],
    "modules": [
        "reads: [('sensors', 'air'), ('sensors', 'soil')]",
        "for frost: 1 of 4",
        "by keyword: [7, 8]",
        "kept: ['growth', 'sensors']",
        "trained: True",
        "waters by the median: True",
        "explores: True",
        "within bounds: True",
    ],
    "dataset": ["learnt: True"],
    "tensorclass_dataset": ["stored: Calls 150", "heard: ['owl', 'wren', 'owl'] [5, 40, 5]"],
    "batched_loading": ["epoch: [200, 3, 24, 24]", "in step: True"],
    "saving_speed": ["folder: equal True", "archive.tdz: equal True", "safetensors: equal True"],
    "ensembles": [
        "blend differs: True",
        "model restored: True",
        "predictions: [5, 32, 1]",
        "learnt: True",
        "less sure far from the data: True",
    ],
    "particles": [
        "result: Particles [500]",
        "as in eager mode: True",
        "energy kept: True",
        "mapped: True",
    ],
}
ARGUMENTS = {"particles": ["--backend", "aot_eager"]}


@pytest.mark.parametrize("name", LINES)
def test_example(name, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [name, *ARGUMENTS.get(name, [])])
    path = str(EXAMPLES / f"{name}.py")
    if name == "batched_loading":
        # From Python 3.14 its worker is not forked, and needs it to be the real main module.
        printed = subprocess.check_output([sys.executable, path], text=True, timeout=300)
    else:
        runpy.run_path(path, run_name="__main__")
        printed = capsys.readouterr().out
    for line in LINES[name]:
        assert line in printed
