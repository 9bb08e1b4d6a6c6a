"""Shape operations act on the batch dimensions, and leave each entry's own dimensions alone."""

import torch

from tensorgrove import TensorDict

games = TensorDict(
    board=torch.zeros(4, 6, 8, 8),
    score=torch.arange(24.0).view(4, 6),
    batch_size=[4, 6],
    names=["game", "turn"],
)


def show(label: str, td: TensorDict) -> None:
    print(f"{label}: batch {list(td.batch_size)}, board {list(td['board'].shape)}")


show("flattened", games.reshape(-1))
show("in rounds", games.unflatten(1, (3, 2)))
show("by turn", games.permute(1, 0))
print("names by turn:", games.permute(1, 0).names)

# Cutting gives views, and torch's own functions join them again.
opening, rest = games.split([2, 4], dim=1)
show("opening", opening)
show("rejoined", torch.cat([rest, opening], dim=1))
show("two games", torch.stack(games.unbind(0)[:2]))

# expand() repeats without copying.
show("for each of 5 judges", games.unsqueeze(0).expand(5, 4, 6))

# gather() picks another turn in each game.
picked = games.gather(1, torch.tensor([[5], [0], [3], [1]])).squeeze(1)
print("picked scores:", picked["score"].tolist())

# Work in the shape that suits you. New entries come back in the shape of the original.
with games.view(-1) as positions:
    positions["rank"] = positions["score"].argsort(descending=True)
print("rank:", list(games["rank"].shape))
