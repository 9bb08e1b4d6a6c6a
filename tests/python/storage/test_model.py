"""Two processes save, load, append and write at random in nested folders, beside a plain dict.

A row is one number, from which its tensors and its text follow. The dict maps each folder to a list
of them, and a mapping that was opened keeps the list that it had.
"""

import multiprocessing
import random

import pytest

import tensorgrove
from tensorgrove import NonTensorStack, TensorDict

pytestmark = [pytest.mark.one_route, pytest.mark.filterwarnings("ignore:.*use of fork.*")]

FOLDERS = ["run", "run/0", "run/1", "run/0/best"]


def data(numbers):
    names = NonTensorStack(*(f"n{number}" for number in numbers))
    inner = {"y": [[-number] * 2 for number in numbers], "name": names.clone()}
    return TensorDict(x=numbers, name=names, next=inner, batch_size=[len(numbers)])


def numbers_in(td):
    numbers = td["x"].tolist()
    assert td.to_dict(convert_tensors=True) == data(numbers).to_dict(convert_tensors=True)
    return numbers


class Process:
    """What a process can do. It holds one loaded container at a time."""

    def __init__(self, root):
        self.root, self.held = root, None

    def save(self, folder, numbers):
        data(numbers).save(self.root / folder)

    def make_buffer(self, folder, count):
        buffer = data([9] * count).memmap_like(self.root / folder)
        assert not buffer["x"].any()
        buffer[:] = data([0] * count)

    def append(self, folder, numbers):
        tensorgrove.append_memmap(self.root / folder, data(numbers))

    def load(self, folder, mode):
        self.held = tensorgrove.load(self.root / folder, mode=mode)

    def save_held(self, folder):
        self.held.save(self.root / folder, copy_existing=True)

    def write(self, at, number):
        self.held[at] = data([number])[0]

    def read(self):
        return self.held is not None and numbers_in(self.held)

    def serve(self, pipe):
        while call := pipe.recv():
            try:
                pipe.send(getattr(self, call[0])(*call[1:]))
            except Exception as error:
                pipe.send(error)


class Model:
    def __init__(self, draw):
        self.draw, self.folders = draw, {}
        self.held = [None, None]
        """For each process: the folder, its list then, how many rows are mapped, and the mode."""

    def numbers(self):
        return [self.draw.randrange(1, 1000) for _ in range(self.draw.randint(1, 3))]

    def step(self, who):
        """Makes a random change. Returns its call, and words of the error that it must raise."""
        folder, numbers = self.draw.choice(FOLDERS), self.numbers()
        names = ["save", "make_buffer"]
        names += ["append", "load"] * 2 if folder in self.folders else []
        names += ["save_held", *["write"] * 5] if self.held[who] else []
        name = self.draw.choice(names)
        if name == "save":
            self.folders[folder] = numbers
            return (name, folder, list(numbers)), None
        if name == "make_buffer":
            self.folders[folder] = [0] * len(numbers)
            return (name, folder, len(numbers)), None
        if name == "append":
            self.folders[folder] += numbers
            return (name, folder, numbers), None
        if name == "load":
            mode = self.draw.choice([None, "r+", "r+"])
            self.held[who] = (folder, self.folders[folder], len(self.folders[folder]), mode)
            return (name, folder, mode), None
        home, rows, count, mode = self.held[who]
        is_live = self.folders[home] is rows
        if name == "save_held":
            folder = self.draw.choice([folder, home])
            if folder == home and mode == "r+" and is_live and count < len(rows):
                return (name, folder), "has grown"
            if not (folder == home and mode == "r+" and is_live):
                self.folders[folder] = rows[:count]
            if folder == home and mode == "r+":
                self.held[who] = (home, self.folders[home], count, mode)
            return (name, folder), None
        at = self.draw.randrange(count)
        if mode == "r+" and is_live:
            rows[at] = numbers[0]
        return (
            name,
            at,
            numbers[0],
        ), "mode=" if mode is None else None if is_live else "saved again"


@pytest.mark.parametrize("seed", range(4))
def test_random_steps(tmp_path, seed):
    context, model = multiprocessing.get_context("fork"), Model(random.Random(seed))
    pipes, children = [], []
    for _ in range(2):
        ours, theirs = context.Pipe()
        pipes.append(ours)
        children.append(
            context.Process(target=Process(tmp_path).serve, args=(theirs,), daemon=True)
        )
        children[-1].start()

    def ask(who, call):
        pipes[who].send(call)
        return pipes[who].recv()

    try:
        for step in range(150):
            who = model.draw.randrange(2)
            call, problem = model.step(who)
            answer = ask(who, call)
            assert answer is None if problem is None else problem in str(answer), (
                step,
                call,
                answer,
            )
            for folder, numbers in model.folders.items():
                assert numbers_in(tensorgrove.load(tmp_path / folder)) == numbers, (step, call)
            for reader, held in enumerate(model.held):
                assert ask(reader, ("read",)) == (bool(held) and held[1][: held[2]]), (step, call)
    finally:
        for child in children:
            child.kill()
            child.join()
    assert not list(tmp_path.rglob("*.tensorgrove-*"))
