"""A stand-in for IsaacGymEnvs. A process can hold one simulation."""

from pathlib import Path

from isaacgymenvs.tasks import isaacgym_task_map

simulations = []


def make(
    seed,
    task,
    num_envs,
    sim_device,
    rl_device,
    graphics_device_id=-1,
    headless=False,
    multi_gpu=False,
    virtual_screen_capture=False,
    force_render=True,
    cfg=None,
):
    assert not simulations, "a process can hold one simulation"
    captures = virtual_screen_capture and not headless and graphics_device_id >= 0
    _, name = (Path(__file__).parent / f"cfg/task/{task}.yaml").read_text().split()
    simulations.append(isaacgym_task_map[name](num_envs, sim_device, rl_device, headless, captures))
    return simulations[0]
