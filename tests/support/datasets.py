"""Small files in the layouts of D4RL, robomimic and LeRobot."""

import io
import json

import numpy as np


def d4rl(path, **changes):
    """Episodes of 3, 2 and 2 steps: terminated, timed out, and cut by the end of the file."""
    import h5py

    arrays = {
        "observations": np.arange(14, dtype="f4").reshape(7, 2),
        "actions": -np.arange(7, dtype="f4")[:, None],
        "rewards": np.arange(7, dtype="f4"),
        "terminals": np.arange(7) == 2,
        "timeouts": np.arange(7) == 4,
        "infos/qpos": np.arange(7.0),
        "metadata/algorithm": "SAC",
        "metadata/policy/bias": np.zeros(7),
        **changes,
    }
    with h5py.File(path, "w") as file:
        file.update({name: values for name, values in arrays.items() if values is not None})
    return path


def robomimic(path, *, has_next=True):
    """Demonstration `n` has the actions `10 * n` and on. The first is solved a step early."""
    import h5py

    with h5py.File(path, "w") as file:
        for number, dones in {10: [0, 0], 2: [0, 1], 0: [0, 1, 1]}.items():
            demo, count = file.create_group(f"data/demo_{number}"), len(dones)
            demo.attrs["num_samples"] = count
            demo["actions"] = (values := 10.0 * number + np.arange(count))[:, None]
            demo["states"], demo["rewards"], demo["dones"] = values[:, None], values, dones
            for group, shift in {"obs": 0, "next_obs": 1}.items() if has_next else [("obs", 0)]:
                demo[f"{group}/object"] = values[:, None] + shift
                demo[f"{group}/agentview_image"] = np.full((count, 4, 4, 3), shift, "u1")
        file["data"].attrs["env_args"] = json.dumps({"env_name": "Lift"})
        file["mask/train"] = np.array(["demo_10", "demo_0"], "S")
    return path


def _png(grey):
    from PIL import Image

    Image.fromarray(np.full((4, 6, 3), grey, "u1")).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": "frame.png"}


def lerobot(folder, version, *, has_video=False):
    """Episodes of 3, 2 and 2 frames. The first is done on its last two, and the second on none."""
    import pandas
    import pyarrow
    from pyarrow import parquet

    columns = {
        "observation.state": pyarrow.array(
            [[at, -at] for at in range(7)], pyarrow.list_(pyarrow.float32(), 2)
        ),
        "observation.images.top": list(map(_png, range(7))),
        "action": [[at / 2] * 3 for at in range(7)],
        "action.gripper": [at % 2 for at in range(7)],
        "next.reward": [float(at) for at in range(7)],
        "next.done": [at in (1, 2, 6) for at in range(7)],
        "frame_index": [0, 1, 2, 0, 1, 0, 1],
        "episode_index": [0, 0, 0, 1, 1, 2, 2],
        "task_index": [0] * 7,
    }
    features = {name: {"dtype": "image" if "images" in name else "float32"} for name in columns}
    features |= {"observation.images.wrist": {"dtype": "video"}} if has_video else {}
    episodes = pandas.DataFrame({"episode_index": [0, 1, 2], "length": [3, 2, 2]})
    (meta := folder / "meta").mkdir(parents=True)
    if version == "v2.1":
        pattern = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        spans = {(0, 3): (0, 0), (3, 2): (0, 1), (5, 2): (1, 2)}
        names = ("episode_chunk", "episode_index")
        episodes.to_json(meta / "episodes.jsonl", orient="records", lines=True)
        (meta / "tasks.jsonl").write_text('{"task_index": 0, "task": "Push the T"}\n')
    else:
        pattern = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        spans, names = {(0, 5): (0, 0), (5, 2): (0, 1)}, ("chunk_index", "file_index")
        episodes["data/chunk_index"], episodes["data/file_index"] = 0, [0, 0, 1]
        (meta / "episodes/chunk-000").mkdir(parents=True)
        episodes.to_parquet(meta / "episodes/chunk-000/file-000.parquet")
        pandas.DataFrame({"task_index": [0]}, ["Push the T"]).to_parquet(meta / "tasks.parquet")
    for span, numbers in spans.items():
        path = folder / pattern.format(**dict(zip(names, numbers, strict=True)))
        path.parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pyarrow.table(columns).slice(*span), path)
    info = {"codebase_version": version, "chunks_size": 2, "data_path": pattern}
    (meta / "info.json").write_text(json.dumps({**info, "total_episodes": 3, "features": features}))
    return folder
