"""Episodes beside TorchRL's, and the logs that Stable-Baselines3 writes."""

import inspect

import gymnasium
import numpy as np
import pytest
import tensordict
import torch
from stable_baselines3.common import logger, monitor
from torchrl.collectors.utils import split_trajectories

import tensorgrove
from tensorgrove import data
from tensorgrove._cli import main


@pytest.mark.parametrize("shape", [(40,), (3, 20)])
@pytest.mark.parametrize("has_ids", [False, True])
def test_split_trajectories(shape, has_ids):
    torch.manual_seed(0)
    entries = {"x": torch.randn(*shape, 2), "next": {"done": torch.rand(*shape, 1) < 0.2}}
    if has_ids:
        entries["collector"] = {
            "traj_ids": data.episode_ids(tensorgrove.TensorDict(entries, shape)) + 5
        }
    ours = data.split_trajectories(tensorgrove.TensorDict(entries, shape))
    theirs = split_trajectories(tensordict.TensorDict(entries, shape))
    assert ours.shape == theirs.shape
    assert ours.to_dict(convert_tensors=True) == theirs.to_dict(convert_tensors=True)
    names = [
        list(inspect.signature(it).parameters)
        for it in (data.split_trajectories, split_trajectories)
    ]
    assert names[0] == names[1]


@pytest.mark.parametrize("episodes", [0, 3])
def test_a_monitor_file_reads_as_its_library_reads_it(tmp_path, episodes):
    with monitor.Monitor(gymnasium.make("CartPole-v1"), str(tmp_path / "0")) as env:
        for seed in range(episodes):
            env.reset(seed=seed)
            while not env.step(0)[2]:
                pass
    ours, theirs = tensorgrove.from_csv(tmp_path / "0.monitor.csv"), monitor.load_results(tmp_path)
    assert len(ours) == episodes
    assert (ours["r"].tolist(), ours["l"].tolist()) == (list(theirs["r"]), list(theirs["l"]))
    assert ours["t"].tolist() == pytest.approx(list(theirs["t"]), abs=1e-5)
    assert main(["inspect", str(tmp_path / "0.monitor.csv")]) == 0


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_a_progress_file_converts_with_equal_values(tmp_path, kind):
    log = logger.configure(str(tmp_path), [kind])
    for step in range(3):
        log.record("time/total_timesteps", step * 2048)
        if step:
            log.record("train/loss", np.float32(step / 4))
        log.dump(step)
    log.close()
    assert main(["convert", str(tmp_path / f"progress.{kind}"), str(tmp_path / "a.tdz")]) == 0
    ours = tensorgrove.load(tmp_path / "a.tdz").to_dict(convert_tensors=True)
    expected = {"time/total_timesteps": [0, 2048, 4096], "train/loss": [np.nan, 0.25, 0.5]}
    np.testing.assert_equal(ours, expected)
