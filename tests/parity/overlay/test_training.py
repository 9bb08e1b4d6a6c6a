"""TorchRL's collectors, losses and buffers train. Run with `tensorgrove run`, and `--no-envs`."""

import itertools
import json
import os
import statistics
from pathlib import Path

import pytest
import tensordict

import tensorgrove
from support.processes import run_code
from support.torchrl_programs import PROGRAMS


@pytest.fixture(scope="module")
def on_the_peers():
    code = """
        import json, sys
        from support.torchrl_programs import PROGRAMS

        assert "tensorgrove" not in sys.modules
        print(json.dumps({name: next(program()) for name, program in PROGRAMS.items()}))
    """
    plain = {name: value for name, value in os.environ.items() if name != "TENSORGROVE_ALIAS"}
    plain["PYTHONPATH"] += os.pathsep + str(Path(__file__).parents[2])
    return json.loads(run_code(code, env=plain, timeout=600).stdout.splitlines()[-1])


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_first_batch_and_its_updates_are_the_peers(name, on_the_peers):
    assert tensordict.TensorDict is tensorgrove.TensorDict
    first = next(PROGRAMS[name]())
    assert first["returns"] == on_the_peers[name]["returns"]
    assert first["loss"] == pytest.approx(on_the_peers[name]["loss"], rel=1e-2)


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_learns_to_beat_random_play_threefold(name):
    returns = []
    for batch in itertools.islice(PROGRAMS[name](), 150):
        returns += batch["returns"]
        if (recent := statistics.mean(returns[-10:])) > 70:
            break
    assert statistics.mean(returns[:10]) < 40
    assert recent > 70
