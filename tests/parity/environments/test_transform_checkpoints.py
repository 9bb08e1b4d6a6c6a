"""The state dicts of TorchRL's transforms load, and the environment goes on as TorchRL's would."""

import io

import pytest
import torch

from support.peer_world import PeerWorld
from support.transforms import BOTH, CASES, COLUMN, OBS, World, assert_same, play

pytestmark = pytest.mark.filterwarnings("ignore:::torchrl")


KEYS = [*BOTH, COLUMN]
ROWS = [90, 91, 92]


def saved(env):
    file = io.BytesIO()
    torch.save(env.state_dict(), file)
    file.seek(0)
    return torch.load(file)


def pair(make, lengths):
    return [
        world.library.TransformedEnv(world(lengths, keys=(*OBS, COLUMN)), make(world.library))
        for world in (World, PeerWorld)
    ]


@pytest.mark.parametrize("name", CASES)
def test_that_of_each_transform_loads(name):
    ours, theirs = CASES[name].env(), CASES[name].env(4, PeerWorld)
    # The peer cannot save frames before it has any, nor run on integers.
    if name != "running v2 of integers":
        theirs.reset()
    assert ours.load_state_dict(saved(theirs)) == ([], [])


@pytest.mark.parametrize("lengths", [90, ROWS], ids=str)
@pytest.mark.parametrize(
    "make",
    [
        lambda e: e.VecNorm(KEYS, decay=0.95),
        lambda e: e.VecNormV2(KEYS, decay=1.0),
        lambda e: e.VecNormV2(KEYS, decay=1.0, reduce_batch_dims=True),
        # After so many steps the peer's bias, which it takes out wrongly, is gone.
        lambda e: e.VecNormV2(KEYS, decay=0.7),
        lambda e: e.Compose(e.CatFrames(2, -1, OBS), e.VecNormV2(OBS, decay=1.0)),
    ],
    ids=["sums", "rows", "pooled", "decay", "of frames"],
)
def test_statistics_go_on(make, lengths):
    ours, theirs = pair(make, lengths)
    play(theirs, 60)
    ours.load_state_dict(saved(theirs))
    for env in (ours, theirs):
        env.set_seed(3)
    assert_same(play(ours), play(theirs), 2e-3)


def test_moving_averages_become_the_weighted_moments():
    ours, theirs = pair(lambda e: e.VecNormV2(OBS, ["normal"], decay=0.99), 90)
    steps = play(theirs, 20)
    ours.load_state_dict(saved(theirs))
    samples = torch.cat([steps["observation"][:1], steps["next", "observation"]]).double()
    weights = (0.99 ** torch.arange(20, -1, -1).double()).unsqueeze(-1)
    mean = (weights * samples).sum(0) / weights.sum()
    variance = (weights * (samples - mean) ** 2).sum(0) / weights.sum()
    for loaded, expected in ((ours.transform.loc, mean), (ours.transform.scale, variance.sqrt())):
        torch.testing.assert_close(loaded["observation"], expected.float(), atol=1e-4, rtol=1e-4)


def test_statistics_of_rows_stay_with_their_rows():
    ours, theirs = pair(lambda e: e.VecNormV2(OBS), ROWS)
    play(theirs)
    ours.load_state_dict(saved(theirs))
    assert ours.transform.loc.batch_size == (3,)
    with pytest.raises(RuntimeError, match="apply_to_rollout"):
        ours.transform.frozen_copy()(play(World(ROWS), 3))


@pytest.mark.parametrize("name", ["VecNorm", "VecNormV2"])
def test_statistics_that_have_had_no_sample_start_anew(name):
    ours, theirs = pair(lambda e: getattr(e, name)(KEYS), 4)
    ours.load_state_dict(saved(theirs))
    assert_same(play(ours), play(pair(lambda e: getattr(e, name)(KEYS), 4)[0]))


def test_measured_statistics_fill_a_norm_that_has_none():
    ours, theirs = pair(lambda e: e.ObservationNorm(in_keys=OBS, standard_normal=True), 4)
    theirs.transform.init_stats(20)
    ours.load_state_dict(saved(theirs))
    for env in (ours, theirs):
        env.set_seed(3)
    assert_same(play(ours), play(theirs))


@pytest.mark.parametrize("lengths", [90, ROWS], ids=str)
def test_an_episode_goes_on_with_the_saved_frames(lengths):
    ours, theirs = pair(lambda e: e.CatFrames(4, -1, [*OBS, COLUMN]), lengths)
    last = play(theirs, 5)["next"][..., -1]
    start = ours.reset()
    ours.load_state_dict(saved(theirs))
    after = ours.rand_step(start)["next"]
    assert after["observation"][..., :9].equal(last["observation"][..., 3:])
    assert after[COLUMN][..., :3].equal(last[COLUMN][..., 1:])


@pytest.mark.parametrize("has_run", [False, True])
def test_frames_of_another_batch_size_are_no_obstacle(has_run):
    theirs = CASES["frames"].env(ROWS, PeerWorld)
    theirs.reset()
    ours, untouched = CASES["frames"].env(), CASES["frames"].env()
    for env in (ours, untouched)[: 2 * has_run]:
        env.reset()
    ours.load_state_dict(saved(theirs))
    assert_same(play(ours), play(untouched))
