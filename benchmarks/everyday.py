"""The rest of the everyday calls beside tensordict, to catch any that is slower."""

import timeit

import tensordict
import torch

import operations
import tensorgrove
from timing import best_microseconds, print_header, print_row

SHOWN = 12

STATEMENTS = """
td.batch_size; td.shape; td.device; td.names; td.ndim; td.is_locked; td.requires_grad
td.dim(); td.numel(); td.size(0); len(td); td.is_empty(); td.is_shared(); td.is_contiguous()
"action" in td; ("next", "reward") in td; "action" in td.keys(); ("next", "done") in td.keys(True)
td.get("action"); td.get("absent", None); td["next", "reward"]; td["next"]; td.get_at("action", 3)
td.set("action", action); td.set_("action", action); td.set_at_("step", 1, 3)
td.setdefault("action", action); td.set("extra", action).pop("extra"); td["next", "x"] = action
td.keys(); td.values(); td.items(); list(td.keys()); list(td.values()); list(td.items())
list(td.keys(True, True)); list(td.values(True, True)); list(td.items(True, True)); td.sorted_keys
td.copy(); td.clone(False); td.empty(); td.exclude("action"); td.update(other); td.to_dict()
td.rename_key_("step", "time").rename_key_("time", "step"); td.flatten_keys().unflatten_keys()
td.lock_().unlock_(); td.to("cpu"); td.to(torch.float64); td.cpu(); td.detach(); td.contiguous()
td.float(); td.numpy(); td.zero_(); td.fill_("action", 1); td.masked_fill(mask, 0)
td.unsqueeze(0); td.squeeze(); td.view(-1); grid.flatten(); grid.transpose(0, 1); td.expand(2, 256)
td.chunk(4); td.repeat(2); td.gather(0, positions); td[...]; td[None]; td[[1, 2]]; grid[:, 3]
td[mask] = 0; td[:32] = other[:32]; torch.where(mask, td, other); torch.zeros_like(td)
td == other; td.all(); wide.sum(); wide.mean(0); wide * 2; wide.abs(); wide.clamp_min(0)
td.apply(torch.clone); td.named_apply(lambda name, leaf: leaf); next(iter(td)); repr(td)
TensorDict(); TensorDict({}, [256]); TensorDict(a=action, batch_size=[256]); TensorDict(td)
step.batch_size; step.action = action; step.clone(); step.to_tensordict(); torch.stack([step, step])
lazy[3]; lazy.batch_size; lazy.clone(); lazy.contiguous(); list(lazy.keys()); lazy.unbind(0)
"""


def measure(statement: str) -> tuple[float, float]:
    spaces = (operations.variables(side) for side in (tensordict, tensorgrove))
    sides = [timeit.Timer(statement, globals=space).timeit for space in spaces]
    theirs, ours = best_microseconds(sides, rounds=9, seconds=0.003)
    return theirs, ours


def main() -> None:
    torch.set_num_threads(1)
    statements = STATEMENTS.strip().replace("\n", "; ").split("; ")
    times = {statement: measure(statement) for statement in statements}
    ranked = sorted(times, key=lambda statement: times[statement][0] / times[statement][1])
    title = f"The least gains of {len(ranked)} more calls, in microseconds"
    print_header(title, "Statement", "tensordict", "tensorgrove", "Speed-up")
    for statement in ranked[:SHOWN]:
        theirs, ours = times[statement]
        print_row(f"`{statement}`", f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.1f}")
    theirs, ours = times[ranked[len(ranked) // 2]]
    print(f"\nMedian {theirs / ours:.1f}")


if __name__ == "__main__":
    main()
