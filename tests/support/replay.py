"""Steps whose numbers tell where they came from, for the tests of replay buffers."""

import random

import torch

from tensorgrove import TensorDict, stack


def numbered(first, count):
    """Rows that hold their own numbers."""
    ids = torch.arange(first, first + count)
    return TensorDict(
        id=ids, next={"x": ids[:, None] + torch.tensor([0.25, 0.5])}, batch_size=count
    )


def episodes(*lengths):
    """Numbered rows, with the number of their episode."""
    rows = numbered(0, sum(lengths))
    return rows.set("episode", torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths)))


def assert_whole(rows):
    """Each row is all of one row of `numbered`."""
    assert torch.equal(rows["next", "x"], rows["id"][..., None] + torch.tensor([0.25, 0.5]))


class Environments:
    """Environments with episodes of random lengths. An observation is (episode, step)."""

    def __init__(self, count, seed, longest=9):
        self.random, self.longest = random.Random(seed), longest
        self.episodes = 0
        self.now = [self._start() for _ in range(count)]

    def _start(self):
        self.episodes += 1
        return self.episodes - 1, 0, self.random.randint(1, self.longest)

    def _step(self, env):
        episode, step, length = self.now[env]
        done = step + 1 == length
        self.now[env] = self._start() if done else (episode, step + 1, length)
        terminated = done and episode % 2 == 0
        return episode, step, done, terminated, self.random.randint(-8, 8)

    def collect(self, steps):
        """A batch of size [environments, steps], which goes on where the last one stopped."""
        table = [[self._step(env) for _ in range(steps)] for env in range(len(self.now))]
        episode, step, done, terminated, reward = torch.tensor(table).unsqueeze(-1).unbind(-2)
        after = {
            "observation": torch.cat([episode, step + 1], -1).float(),
            "reward": reward.float(),
            "done": done.bool(),
            "terminated": terminated.bool(),
            "truncated": (done - terminated).bool(),
        }
        return TensorDict(
            observation=torch.cat([episode, step], -1).float(),
            collector={"traj_ids": episode[..., 0].clone()},
            next=after,
            batch_size=(len(self.now), steps),
        )


def places(rows):
    """The (episode, step) of each row."""
    return [tuple(pair) for pair in rows["observation"].reshape(-1, 2).int().tolist()]


def draws(buffer, count=3):
    return stack([buffer.sample() for _ in range(count)])


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def assert_distributed(values, probabilities):
    """Pearson's test, at about five standard deviations."""
    expected = torch.as_tensor(probabilities, dtype=torch.float64, device=values.device)
    expected = expected / expected.sum() * values.numel()
    counts = values.flatten().bincount(minlength=len(expected))
    assert counts[expected == 0].sum() == 0
    statistic = ((counts - expected) ** 2 / expected)[expected > 0].sum()
    freedom = int((expected > 0).sum()) - 1
    assert statistic < freedom + 5 * (2 * freedom) ** 0.5
