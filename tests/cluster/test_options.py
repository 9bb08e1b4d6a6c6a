"""What is refused before Ray is asked for anything."""

import sys

import pytest

from support.batches import Member
from tensorgrove.envs import EnvCreator, ParallelEnv, TransformedEnv, VecNorm


@pytest.fixture(autouse=True)
def _without_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "dask"}, "backend must be"),
        ({"actor_options": {"num_cpus": 1}}, "need backend"),
        ({"backend": "ray", "actor_options": {"max_restarts": 1}}, "max_restarts"),
        ({"backend": "ray", "placement_timeout": 0}, "positive"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        ParallelEnv(1, Member, **options)


def test_statistics_cannot_be_shared():
    with pytest.raises(ValueError, match="share_memory=False"):
        ParallelEnv(
            2, EnvCreator(lambda: TransformedEnv(Member(), VecNorm(["time"]))), backend="ray"
        )


def test_without_ray_the_error_names_the_extra():
    with pytest.raises(ImportError, match=r"tensorgrove\[ray\]"):
        ParallelEnv(1, Member, backend="ray")
