"""The `tensorgrove` command."""

import argparse
import contextlib
import functools
import gc
import io
import os
import runpy
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

import torch

from tensorgrove import _C, TensorDict, __version__, compat, verify_archive
from tensorgrove._base._optional import require
from tensorgrove._base._staging import staged_file
from tensorgrove._cli import _reading
from tensorgrove._cli._formats import WRITTEN_SUFFIXES, target_format
from tensorgrove._cli._messages import refuse, say, saying_warnings

if TYPE_CHECKING:
    from tensorgrove.envs import EnvBase

# What a shell reports of a program that SIGINT or SIGPIPE ended.
_INTERRUPTED, _OUTPUT_CLOSED = 130, 141
# What a bad file, a missing package or data that does not fit a format raises.
_FILE_ERRORS = (OSError, ValueError, RuntimeError, TypeError, KeyError, ImportError, BadZipFile)
_SOURCES = "a saved tensordict, a store, a table, NumPy arrays, or a dataset of episodes"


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
    rollout.add_argument("--out", type=Path, metavar="FILE", help=f"save it as {WRITTEN_SUFFIXES}")
    rollout.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw returns and rewards as .png, .svg or .pdf"
    )
    rollout.add_argument(
        "--video", type=Path, metavar="FILE", help="record it as .mp4, .webm or .gif"
    )
    rollout.set_defaults(command=_rollout)

    inspect = commands.add_parser("inspect", help="describe the data in a file")
    inspect.add_argument("source", type=Path, metavar="FILE", help=_SOURCES)
    inspect.add_argument(
        "--stats", action="store_true", help="also read all values, for ranges, means and NaNs"
    )
    inspect.add_argument(
        "--verify", action="store_true", help="also compare an archive with its checksums"
    )
    inspect.set_defaults(command=functools.partial(_on_files, _inspect))

    convert = commands.add_parser("convert", help="save a file's data in another format")
    convert.add_argument("source", type=Path, metavar="SOURCE", help=_SOURCES)
    convert.add_argument("target", type=Path, metavar="TARGET", help=WRITTEN_SUFFIXES)
    convert.add_argument(
        "--exclude",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY",
        help="leave out these entries, such as next/pixels",
    )
    convert.add_argument(
        "--lossy", action="store_true", help="leave out what TARGET cannot hold, and name it"
    )
    convert.add_argument(
        "--arrays",
        choices=("columns", "list", "tensor"),
        help="how Parquet holds vectors and images",
    )
    convert.set_defaults(command=functools.partial(_on_files, _convert_file))
    for reader in (inspect, convert):
        _reading.add_options(reader)

    envs = commands.add_parser("envs", help="list the simulators, and how to install missing ones")
    envs.set_defaults(command=_envs)

    cmake = commands.add_parser("cmake-dir", help="print the tensorgrove_DIR of a CMake project")
    cmake.set_defaults(command=_cmake_dir)
    return parser


def _run(options: argparse.Namespace) -> int:
    program = Path(options.program)
    if not options.is_module and not program.exists():
        return refuse(f"no such file: {program}")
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
    from tensorgrove._cli import _report, _video, _writing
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
        _writing.save(data, options.out)
        return text


def _rollout(options: argparse.Namespace) -> int:
    from tensorgrove._cli import _report
    from tensorgrove.collectors._video import check_can_record

    try:
        if options.out:
            target_format(options.out)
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
        return refuse(error)
    try:
        report = _record(options)
    except KeyboardInterrupt:
        say("interrupted")
        return _INTERRUPTED
    except (*_FILE_ERRORS, simulator_error) as error:
        return refuse(error)
    print(report)
    return 0


def _inspect(options: argparse.Namespace) -> None:
    source = _reading.Source(options)
    if options.verify:
        if not source.is_archive:
            raise ValueError(f"--verify is for .tdz archives, and {source.path} is none")
        verify_archive(source.path)
    data = source.open()
    if source.format == "dataset":
        print(data)
        data = data.read(slice(None if options.stats else 1)).steps
        print("Its steps:" if options.stats else "Its first episode:")
    print(data.describe() if options.stats else data)
    if options.verify:
        print("All checksums match.")


def _convert_file(options: argparse.Namespace) -> None:
    from tensorgrove._cli._convert import Conversion

    Conversion(options).run()


def _on_files(command: Callable[[argparse.Namespace], None], options: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may lack a key's letters
    try:
        with saying_warnings():
            command(options)
    except KeyboardInterrupt:
        say("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        raise
    except _FILE_ERRORS as error:
        return refuse(error)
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
    if arguments is None:
        # The process is ours. Searching torch's modules for cycles is a fifth of a short run.
        gc.freeze()
    options = _parser().parse_args(arguments)
    if "program" in options:
        return _run(options)  # its errors are the program's own
    try:
        status: int = options.command(options)
        print(end="", flush=True)
    except BrokenPipeError:
        # A reader such as `head` has had enough. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _OUTPUT_CLOSED
    return status
