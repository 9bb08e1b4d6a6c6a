"""What a batch does when a member fails, a process dies, or the user gives up."""

import contextlib
import ctypes
import functools
import gc
import multiprocessing
import os
import re
import signal
import tempfile
import threading
import time
from pathlib import Path

import pytest
import torch

from support.batches import (
    FORK,
    TRIGGER,
    Member,
    Scribe,
    Trail,
    assert_gone,
    forked,
    in_child,
    is_running,
    members,
    pids,
    play,
    wait_until,
)
from support.envs import ints
from support.processes import run_code
from tensorgrove import NonTensorStack
from tensorgrove.envs import ParallelEnv, SerialEnv, WorkerError

pytestmark = pytest.mark.one_route

# Longer than any wait of these tests.
AGES = 300


@pytest.fixture(autouse=True)
def _no_hang():
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hung"))
    signal.alarm(AGES - 10)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


def is_anothers(file):
    """Whether another process has mapped it."""
    for maps in Path("/proc").glob("[0-9]*/maps"):
        with contextlib.suppress(OSError):
            is_mapped = re.search(rb" %d +/dev/shm/" % file.stat().st_ino, maps.read_bytes())
            if is_mapped and maps.parent.name != str(os.getpid()):
                return True
    return False


@pytest.fixture
def no_files_left(tmp_path_factory, monkeypatch):
    """Fails a test that leaves a file in shared memory or in the temporary folder."""
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    before = set(Path("/dev/shm").iterdir())
    yield
    # Tests that run beside this one make such files too, but use them or soon remove them.
    wait_until(lambda: all(map(is_anothers, set(Path("/dev/shm").iterdir()) - before)))
    assert not list(folder.iterdir())


def hooked(*hooks):
    return len(hooks), [functools.partial(Member, hook=hook) for hook in hooks]


def assert_usable(env):
    data = env.rollout(3)
    assert ints(data["next", "time"]) == [[1, 2, 3]] * env.num_workers
    assert torch.equal(data["next", "reward"], data["action"])


def overheat(_=None):
    raise ZeroDivisionError("too " + "hot")


def die(_=None):
    os.kill(os.getpid(), signal.SIGKILL)


def hold_the_gil(_=None):
    ctypes.PyDLL(None).sleep(AGES)


def sleep(_=None):
    time.sleep(AGES)


@pytest.mark.parametrize(("culprit", "worker"), [(0, 0), (1, 0), (2, 1)])
def test_an_exception_comes_with_its_text_traceback_and_worker(parallel, culprit, worker):
    env = parallel(*hooked(*[overheat] * 3), envs_per_worker=2)
    with pytest.raises(
        WorkerError, match=f"worker {worker}.*environment {culprit}.*too hot"
    ) as caught:
        play(env, env.reset(), *(TRIGGER * (i == culprit) for i in range(3)))
    assert "in overheat" in str(caught.value)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert_usable(env)


def test_a_batch_goes_on_after_exceptions_anywhere(batch):
    class Fussy(Member):
        def _reset(self, tensordict, fails=False):
            return overheat() if fails else super()._reset(tensordict)

        def _set_seed(self, seed):
            overheat()

    env = batch(3, lambda: Fussy(hook=overheat))
    for fault in (
        lambda: play(env, env.reset(), TRIGGER, TRIGGER, TRIGGER),
        lambda: env.rollout(3, lambda time: time + 1, break_when_any_done=False),
        lambda: env.reset(list_of_kwargs=[{}, {"fails": True}, {}]),
        lambda: env.set_seed(0),
        lambda: env.call(overheat),
    ):
        with pytest.raises((ZeroDivisionError, WorkerError), match="too hot"):
            fault()
        assert_usable(env)


class Stubborn(Exception):
    """Pickles, but does not unpickle."""

    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


@pytest.mark.parametrize(
    "error", [ValueError("too hot", threading.Lock()), Stubborn("too", "hot")], ids=type
)
def test_an_exception_that_cannot_travel_still_gives_its_text(parallel, error):
    def fail(_):
        raise error

    env = parallel(*hooked(None, fail))
    with pytest.raises(WorkerError, match=f"{type(error).__name__}.*too hot"):
        play(env, env.reset(), 0, TRIGGER)
    assert_usable(env)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((threading.Lock,), "lock"),
        ((id, threading.Lock()), "lock"),
        ((Stubborn, "too", "hot"), "second"),
        ((id, Stubborn("too", "hot")), "second"),
    ],
    ids=["result", "argument", "unreadable_result", "unreadable_argument"],
)
def test_a_value_that_cannot_travel_is_an_error(parallel, arguments, text):
    env = parallel(2, Member)
    with pytest.raises((TypeError, WorkerError), match=text):
        env.call(*arguments)
    assert_usable(env)


def test_text_that_cannot_travel_to_one_worker_is_an_error(parallel):
    env = parallel(2, lambda: Scribe(""))
    with pytest.raises(TypeError, match="lock"):
        play(env, env.reset().set("word", NonTensorStack("a", threading.Lock())), 0, 0)
    td = env.reset().set("word", NonTensorStack("b", "c"))
    assert play(env, td, 0, 0).get(("next", "text")).tolist() == ["b", "c"]


@pytest.mark.parametrize(("maker", "text"), [(overheat, "too hot"), (die, "SIGKILL")])
def test_a_maker_fails(parallel, maker, text):
    before = set(multiprocessing.active_children())
    with pytest.raises(WorkerError, match=f"worker 1.*{text}"):
        parallel(3, [Member, maker, Member])
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.usefixtures("no_files_left")
@pytest.mark.parametrize(
    ("other", "end", "text"),
    [
        (None, die, "SIGKILL"),
        (None, lambda _: os._exit(3), r"\b3\b"),
        (sleep, die, "SIGKILL"),
        (hold_the_gil, die, "SIGKILL"),
    ],
)
def test_a_death_in_mid_step_is_reported_and_ends_the_others(parallel, other, end, text):
    env = parallel(*hooked(other, end), shutdown_timeout=AGES)
    workers, td = pids(env), env.reset()
    started = time.monotonic()
    with pytest.raises(WorkerError, match=f"worker 1.*{text}"):
        play(env, td, TRIGGER, TRIGGER)
    assert time.monotonic() - started < AGES / 10
    assert env.is_closed
    assert_gone(workers)


@pytest.mark.parametrize("use", [lambda env: env.rollout(3), lambda env: env.set_seed(0), pids])
def test_a_death_between_calls_is_reported_by_the_next(parallel, use):
    env = parallel(3, Member)
    workers = pids(env)
    os.kill(workers[2], signal.SIGKILL)
    assert_gone(workers[2:])
    with pytest.raises(WorkerError, match="worker 2.*SIGKILL"):
        use(env)
    assert_gone(workers)
    with pytest.raises(RuntimeError, match="closed.*worker 2"):
        env.reset()
    env.start()
    assert_usable(env)


def test_a_death_is_seen_while_a_child_of_the_worker_lives(parallel):
    reader, writer = os.pipe()

    def fork_and_die(_):
        if os.fork() == 0:
            os.close(writer)
            os.read(reader, 1)
            os._exit(0)
        die()

    env = parallel(*hooked(fork_and_die))
    try:
        with pytest.raises(WorkerError, match="SIGKILL"):
            play(env, env.reset(), TRIGGER)
    finally:
        os.close(reader)
        os.close(writer)


def test_closing_does_not_mind_a_dead_worker_or_wait_for_a_stuck_one(parallel):
    class Stuck(Member):
        def close(self, **options):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            hold_the_gil()

    env = parallel(3, [Member, Stuck, Member], shutdown_timeout=0.2)
    workers = pids(env)
    os.kill(workers[0], signal.SIGKILL)
    env.close()
    assert not any(map(is_running, workers))


@pytest.mark.parametrize("waits_for", ["step", "method"])
def test_ctrl_c_interrupts_a_wait(waits_for):
    def main():
        # A terminal signals the whole group, workers included. This child gets a group of its own.
        os.setpgid(0, 0)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        env = forked(*hooked(None, sleep), shutdown_timeout=0.2)
        workers, td = pids(env), env.reset()

        def wait():
            threading.Timer(0.2, os.killpg, (os.getpid(), signal.SIGINT)).start()
            play(env, td, 0, TRIGGER) if waits_for == "step" else env.call(sleep)

        with pytest.raises(KeyboardInterrupt):
            wait()
        env.close(raise_if_closed=False)
        assert_gone(workers)

    in_child(main)


def test_an_interrupted_step_never_answers_a_later_call():
    def interrupt_the_parent(_):
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(0.4)

    def main():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        env = forked(*hooked(None, interrupt_the_parent))
        td = env.reset()
        with pytest.raises(KeyboardInterrupt):
            play(env, td, 0, TRIGGER)
        assert_usable(env)
        env.close()

    in_child(main)


@pytest.mark.usefixtures("no_files_left")
@pytest.mark.parametrize(
    ("method", "libraries"),
    [("fork", [ctypes.CDLL, ctypes.PyDLL, None]), ("spawn", [ctypes.PyDLL])],
    ids=["fork", "spawn"],
)
def test_no_worker_outlives_a_killed_parent(method, libraries, tmp_path):
    def stall(library, _):
        """A call through PyDLL holds the GIL, and one through CDLL does not."""
        (tmp_path / str(os.getpid())).touch()
        if library:
            library(None).sleep(AGES)

    def main():
        hooks = [functools.partial(stall, library) for library in libraries]
        env = ParallelEnv(*hooked(*hooks), mp_start_method=method)
        play(env, env.reset(), *[TRIGGER] * len(hooks))

    parent = FORK.Process(target=main)
    parent.start()
    try:
        wait_until(lambda: len(os.listdir(tmp_path)) == len(libraries))
        workers = os.listdir(tmp_path)
        assert all(map(is_running, workers))
    finally:
        parent.kill()
        parent.join()
    assert_gone(workers)


@pytest.mark.usefixtures("no_files_left")
def test_a_program_that_never_closes_exits_quietly():
    result = run_code(
        """
        from support.batches import Member, pids
        from tensorgrove.envs import EnvCreator, ParallelEnv, TransformedEnv, VecNorm

        creator = EnvCreator(lambda: TransformedEnv(Member(), VecNorm(["time"])))
        envs = [ParallelEnv(1, creator, mp_start_method=method) for method in ("fork", "spawn")]
        for env in envs:
            env.rollout(3)
            print(*pids(env))
        """,
        cwd=Path(__file__).parents[3],
    )
    workers = result.stdout.split()
    assert (len(workers), result.stderr) == (2, "")
    assert_gone(workers)


def test_forked_workers_leave_their_parents_garbage_alone():
    # In an interpreter of its own, since this one keeps all its forks from collecting.
    result = run_code(
        """
        import gc
        from support.batches import Member, forked
        from tensorgrove import TensorDict

        class Garbage:
            def __del__(self):
                print("freed", flush=True)

        gc.disable()
        garbage = Garbage()
        garbage.cycle = garbage
        del garbage
        forked(1, Member).call(gc.collect)
        td = TensorDict(batch_size=[1])
        list(td.map_iter(lambda _: gc.collect(), num_workers=1, mp_start_method="fork"))
        gc.collect()
        """,
        cwd=Path(__file__).parents[3],
    )
    assert result.stdout == "freed\n"


def descriptors():
    gc.collect()
    return set(os.listdir("/proc/self/fd"))


@pytest.mark.usefixtures("no_files_left")
def test_a_dropped_batch_ends_its_workers_and_frees_its_descriptors():
    before = descriptors()
    env = forked(2, Member)
    env.rollout(3)
    workers = pids(env)
    del env
    assert descriptors() <= before
    assert_gone(workers)


def test_an_error_at_the_start_is_told_though_an_earlier_worker_is_slower(parallel):
    def slow():
        time.sleep(0.5)
        return Member()

    with pytest.raises(WorkerError, match="worker 1, in environment 1, raised ZeroDivisionError"):
        parallel(2, [slow, lambda: 1 / 0])


def test_workers_outlive_the_thread_that_started_them(parallel):
    made = []
    thread = threading.Thread(target=lambda: made.append((env := parallel(2, Member), env.reset())))
    thread.start()
    thread.join()
    # The kernel ends a thread a little after Python does.
    wait_until(lambda: not Path(f"/proc/self/task/{thread.native_id}").exists())
    assert_usable(made[0][0])


def test_a_forked_child_cannot_disturb_the_workers(parallel):
    env = parallel(2, Member)
    td = env.reset()

    def meddle():
        with pytest.raises(RuntimeError, match="closed"):
            play(env, td, 0, 0)
        env.close()

    in_child(meddle)
    assert ints(play(env, td, 0, 0)["next", "time"]) == [1, 1]


def test_two_threads_on_one_batch_get_a_result_or_an_error(parallel):
    env = parallel(2, Member)
    td, answers, finished = env.reset(), [], []

    def work(action):
        for _ in range(200):
            with contextlib.suppress(RuntimeError):
                answers.append(
                    ints(play(env, td, action, action)["next", "reward"]) == [action] * 2
                )
        finished.append(action)

    threads = [threading.Thread(target=work, args=(action,), daemon=True) for action in (0, 1)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (set(answers), sorted(finished)) == ({True}, [0, 1])
    assert_usable(env)


@pytest.mark.parametrize("shape", [(), (2,), (1, 1), (0,)])
@pytest.mark.parametrize("culprits", [(0, TRIGGER, 0), (TRIGGER,) * 3], ids=["one", "all"])
def test_an_output_of_the_wrong_shape_is_an_error(batch, shape, culprits):
    env = batch(3, lambda: Member(hook=lambda outcome: outcome.set("time", torch.ones(shape))))
    with pytest.raises((RuntimeError, ValueError), match=r"time.*shape|shape.*time"):
        play(env, env.reset(), *culprits)
    assert_usable(env)


def test_a_missing_output_is_not_filled_from_an_earlier_step(batch):
    env = batch(*hooked(None, lambda outcome: outcome.pop("time")))
    td = env.reset()
    play(env, td, 0, 0)
    assert ["time" in own for own in play(env, td, 0, TRIGGER)["next"]] == [True, False]


@pytest.mark.parametrize("shape", [(2,), (2, 1), (2, 5), (2, 1, 6)])
def test_an_action_of_the_wrong_shape_is_an_error(batch, shape):
    env = batch(2, lambda: Member([9] * 3))
    with pytest.raises((RuntimeError, ValueError), match=r"action.*shape|shape.*action"):
        env.step(env.reset().set("action", torch.zeros(shape)))
    assert not torch.stack(env.time).any()


def test_messages_larger_than_a_socket_holds(parallel):
    word = "x" * 3_000_000
    env = parallel(2, lambda: Scribe(word))
    outcome = play(env, env.reset().set("word", NonTensorStack(word, word + "y")), 0, 0)["next"]
    assert outcome.get("text").tolist() == [word * 2, word * 2 + "y"]
    assert env.call(str.upper, word) == [word.upper()] * 2
    with pytest.raises(WorkerError, match="xxx"):
        env.call({}.pop, word)
    env = parallel(*members(1_000_000, 2_000_000, kind=Trail))
    outcome = play(env, env.reset(), 0, 0)["next"]
    assert [int(own["trail"][-1]) for own in outcome] == [1_000_000, 2_000_000]


def processor_seconds(processes):
    """By each one's clock. The ticks in /proc are so coarse that their rounding would add up."""
    clock, seconds = ctypes.c_int(), 0
    for pid in processes:
        assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
        seconds += time.clock_gettime(clock.value)
    return seconds


@pytest.mark.parametrize(("cores", "size"), [(None, 1), (1, 6)], ids=["roomy", "crowded"])
def test_waiting_takes_no_processor_time(cores, size):
    def main():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
        env = forked(*hooked(*[lambda _: time.sleep(0.4)] * size))
        processes = [os.getpid(), *pids(env)]
        td = env.rollout(50)[:, 0].exclude("next")
        before = processor_seconds(processes)
        time.sleep(0.4)
        play(env, td, TRIGGER, *[0] * (size - 1))
        assert processor_seconds(processes) - before < 0.1
        env.close()

    in_child(main)


def test_workers_follow_a_start_method_only_if_the_program_chose_it():
    def method():
        with contextlib.closing(SerialEnv(1, Member)) as env:
            return env._settings.start_method

    def check():
        multiprocessing.set_start_method(None, force=True)
        assert method() == "spawn"
        multiprocessing.Lock()  # settles on the platform's default
        assert method() == "spawn"
        multiprocessing.set_start_method("fork", force=True)
        with contextlib.closing(Member.make_parallel(Member, num_envs=2)) as env:
            assert [type(it).__name__ for it in multiprocessing.active_children()] == [
                "ForkProcess"
            ] * 2
            assert len(set(env.call(lambda: torch.rand(()).item()))) == 2

    in_child(check)
