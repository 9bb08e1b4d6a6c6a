"""The `tensorgrove` command."""

import argparse
import contextlib
import runpy
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from tensorgrove import _C, TensorDict, __version__, compat
from tensorgrove._base._optional import require
from tensorgrove._base._staging import staged_file
from tensorgrove._cli._by_suffix import FORMATS, Reading, format_of, is_archive, load

if TYPE_CHECKING:
    from tensorgrove.envs import EnvBase

_INTERRUPTED = 130
# What a bad file, a missing package or data that does not fit a format raises.
_FILE_ERRORS = (OSError, ValueError, RuntimeError, TypeError, KeyError, ImportError)
_SUFFIXES = f"{', '.join(filter(None, FORMATS))}, or a folder of mapped files"


def _whole_number(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not least <= int(text) < 2**63:
            raise argparse.ArgumentTypeError(
                f"must be at least {least} and below 2**63, got {text}"
            )
        return int(text)

    return whole_number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tensorgrove")
    parser.add_argument("--version", action="version", version=f"tensorgrove {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser(
        "run", help="run a program written for tensordict or TorchRL's environments"
    )
    run.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is a module name")
    run.add_argument("--no-envs", action="store_true", help="stand in for tensordict alone")
    run.add_argument("program", metavar="PROGRAM")
    run.add_argument("arguments", nargs=argparse.REMAINDER, metavar="...", help="its arguments")
    run.set_defaults(command=_run)

    rollout = commands.add_parser("rollout", help="play random actions, and show what happened")
    rollout.add_argument("env", metavar="ENV", help="a Gymnasium id, such as CartPole-v1")
    rollout.add_argument(
        "--steps", type=_whole_number(1), default=1000, metavar="N", help="default: 1000"
    )
    rollout.add_argument(
        "--seed", type=_whole_number(0), metavar="S", help="seeds the simulator and the actions"
    )
    rollout.add_argument(
        "--frame-skip", type=_whole_number(1), default=1, metavar="K", help="default: 1"
    )
    rollout.add_argument("--out", type=Path, metavar="FILE", help=f"save it as {_SUFFIXES}")
    rollout.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw returns and rewards as .png, .svg or .pdf"
    )
    rollout.add_argument(
        "--video", type=Path, metavar="FILE", help="record it as .mp4, .webm or .gif"
    )
    rollout.set_defaults(command=_rollout)

    inspect = commands.add_parser("inspect", help="describe the data in a file")
    inspect.add_argument("source", type=Path, metavar="FILE", help=_SUFFIXES)
    inspect.add_argument(
        "--stats", action="store_true", help="also read all values, for ranges, means and NaNs"
    )
    inspect.add_argument(
        "--verify", action="store_true", help="also compare an archive with its checksums"
    )
    inspect.set_defaults(command=_inspect)

    convert = commands.add_parser("convert", help="save a file's data in another format")
    convert.add_argument("source", type=Path, metavar="SOURCE", help=_SUFFIXES)
    convert.add_argument("target", type=Path, metavar="TARGET")
    convert.set_defaults(command=_convert)
    for reader in (inspect, convert):
        reader.add_argument(
            "--allow-pickle", action="store_true", help="load pickles, which can run any code"
        )
        reader.add_argument(
            "--encoding", metavar="NAME", help="of CSV or JSON that is not Unicode, such as cp1252"
        )

    envs = commands.add_parser("envs", help="list the simulators, and how to install missing ones")
    envs.set_defaults(command=_envs)

    cmake = commands.add_parser("cmake-dir", help="print the tensorgrove_DIR of a CMake project")
    cmake.set_defaults(command=_cmake_dir)
    return parser


def _refuse(problem: object) -> int:
    problem = str(problem).replace("its encoding=", "its --encoding")
    print(f"tensorgrove: {problem}", file=sys.stderr)
    return 2


def _run(options: argparse.Namespace) -> int:
    program = Path(options.program)
    if not options.is_module and not program.exists():
        return _refuse(f"no such file: {program}")
    compat.install(envs=not options.no_envs)
    sys.argv = [options.program, *options.arguments]
    # The program finds its own modules where it would under `python`.
    sys.path[0] = str(Path.cwd() if options.is_module else program.resolve().parent)
    if options.is_module:
        runpy.run_module(options.program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(options.program, run_name="__main__")
    return 0


def _play(env: "EnvBase", steps: int) -> tuple[TensorDict, float]:
    """A rollout with resets, and the seconds that it took."""
    from tqdm import tqdm

    # `disable=None` shows the bar on a terminal only.
    with tqdm(total=steps, unit="step", leave=False, disable=None) as bar:
        started = time.perf_counter()
        advance = None if bar.disable else lambda *_: bar.update()
        data = env.rollout(steps, callback=advance, break_when_any_done=False)
        return data, time.perf_counter() - started


def _record(options: argparse.Namespace) -> str:
    """Plays a rollout and writes its files, of which none changes before all are ready."""
    from tensorgrove._cli import _report, _video
    from tensorgrove.envs import GymEnv

    with contextlib.ExitStack() as stages:
        plot, video = (
            path and stages.enter_context(staged_file(path))
            for path in (options.plot, options.video)
        )
        with contextlib.ExitStack() as running:
            simulator = GymEnv(
                options.env,
                frame_skip=options.frame_skip,
                from_pixels=bool(video),
                pixels_only=False,
            )
            running.callback(simulator.close)
            env: EnvBase = simulator
            if video:
                suffix = options.video.suffix.lower()
                env = running.enter_context(_video.recorded(simulator, video, suffix))
            if options.seed is not None:
                env.set_seed(options.seed)
                torch.manual_seed(options.seed)
            data, seconds = _play(env, options.steps)

        episodes = _report.episodes_of(data)
        if plot:
            _report.plot(episodes, options.env, plot, options.plot.suffix.lower())
        rate = f"{options.steps / seconds:,.0f} steps per second"
        total = f"{options.steps:,} steps of {options.env} in {seconds:.3f} s: {rate}"
        text = f"{_report.summary(episodes)}\n\n{total}"
        if not options.out:
            return f"{_report.steps_table(data)}\n\n{text}"
        format_of(options.out).save(data, options.out)
        return text


def _rollout(options: argparse.Namespace) -> int:
    from tensorgrove._cli import _report
    from tensorgrove.collectors._video import check_can_record

    try:
        if options.out:
            format_of(options.out)
        else:
            require("pandas", feature="tensorgrove rollout", package='"tensorgrove[pandas]"')
        if options.plot:
            _report.check_can_plot(options.plot)
        if options.video:
            check_can_record(options.video)
        simulator_error = require(
            "gymnasium", feature="tensorgrove rollout", package='"tensorgrove[gym]"'
        ).error.Error
    except (ImportError, ValueError) as error:
        return _refuse(error)
    try:
        report = _record(options)
    except KeyboardInterrupt:
        print("tensorgrove: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except (*_FILE_ERRORS, simulator_error) as error:
        return _refuse(error)
    print(report)
    return 0


def _inspect(options: argparse.Namespace) -> int:
    try:
        if options.verify and not is_archive(options.source):
            return _refuse(f"--verify is for .tdz archives, and {options.source} is none")
        data = load(options.source, Reading(options.allow_pickle, options.encoding, options.verify))
        print(data.describe() if options.stats else data)
        if options.verify:
            print("All checksums match.")
    except _FILE_ERRORS as error:
        return _refuse(error)
    return 0


def _convert(options: argparse.Namespace) -> int:
    try:
        target = format_of(options.target)
        reading = Reading(options.allow_pickle, options.encoding, verify=True)
        target.save(load(options.source, reading), options.target)
    except _FILE_ERRORS as error:
        return _refuse(error)
    return 0


def _envs(options: argparse.Namespace) -> int:
    from tensorgrove.envs._libraries import LIBRARIES

    rows = [("Simulator", "Adapter", "Status")]
    for library in LIBRARIES:
        if library.interpreter:
            status = f"runs in {library.interpreter}"
        else:
            status = "installed" if library.is_installed else f"missing: {library.instructions}"
        rows.append((library.title, library.adapter, status))
    titles, adapters = (max(len(row[column]) for row in rows) for column in (0, 1))
    for title, adapter, status in rows:
        print(f"{title:{titles}}  {adapter:{adapters}}  {status}")
    return 0


def _cmake_dir(options: argparse.Namespace) -> int:
    print(Path(_C.__file__).with_name("cmake"))
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command line, and returns the exit status."""
    options = _parser().parse_args(arguments)
    status: int = options.command(options)
    return status
