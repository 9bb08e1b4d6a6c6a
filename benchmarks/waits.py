"""Waits and launches on the tests' pretend accelerator, where they can be counted exactly."""

import functools
from collections.abc import Callable

import torch

from accelerator_work import (
    CONTAINER_STATEMENTS,
    OURS,
    PEER,
    Library,
    constant_env,
    container_variables,
    linear_policy,
    pretend_accelerator,
    with_three_transforms,
)
from timing import print_header, print_row

PRETEND = pretend_accelerator()
DEVICE = torch.device("pretend", 0)
STEPS = 100
COLUMNS = ("Peer's waits", "Ours", "Peer's launches", "Ours")
ROLLOUTS: dict[str, dict[str, bool]] = {
    "No row is done": {"ends": False},
    "The same, with random actions": {"ends": False, "is_random": True},
    "The same, with a policy and three transforms": {"ends": False, "transforms": True},
    "A row is done at every step": {"ends": True},
    "The same, with three transforms": {"ends": True, "transforms": True},
    "The same, where the simulator resets its own rows": {"ends": True, "auto_reset": True},
}


def rollout(
    library: Library, *, is_random: bool = False, transforms: bool = False, **options: bool
) -> Callable[[], object]:
    env = constant_env(library, DEVICE, 64, **options)
    env = with_three_transforms(library, env) if transforms else env
    policy = None if is_random else linear_policy(library, DEVICE, "observation", 4)
    return lambda: env.rollout(STEPS, policy, break_when_any_done=False)


def report(name: str, sides: list[Callable[[], object]]) -> None:
    counts = []
    for work in sides:
        work()
        with PRETEND.counted() as events:
            work()
        counts.append(events.counts())
    print_row(name, *(str(count) for pair in zip(*counts, strict=True) for count in pair))


@torch.no_grad()
def main() -> None:
    print_header("A container of 20 small leaves", "Statement", *COLUMNS)
    for statement in CONTAINER_STATEMENTS.values():
        spaces = [container_variables(library, DEVICE) for library in (PEER, OURS)]
        report(f"`{statement}`", [functools.partial(eval, statement, space) for space in spaces])
    print_header(f"A whole rollout of {STEPS} steps", "Rollout", *COLUMNS)
    for name, options in ROLLOUTS.items():
        report(name, [rollout(library, **options) for library in (PEER, OURS)])


if __name__ == "__main__":
    main()
