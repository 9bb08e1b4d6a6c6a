"""One index selects from every entry, text included, by the rules of a tensor."""

import torch

from tensorgrove import TensorDict

planets = TensorDict(
    name=["Mercury", "Venus", "Earth", "Mars", "Jupiter"],
    radius=torch.tensor([2440, 6052, 6371, 3390, 69911]),
    visit={"planned": torch.zeros(5, dtype=torch.bool)},
    batch_size=[5],
)


def show(label: str, chosen: TensorDict) -> None:
    print(f"{label}:", ", ".join(chosen["name"]))


print("third:", planets[2]["name"])
show("every other", planets[::2])
show("largest first", planets[planets["radius"].argsort(descending=True)])

small = planets["radius"] < 5000
show("small", planets[small])

# A slice is a view, so a write into it reaches the original. A mask gives a copy.
planets[:2]["visit", "planned"].fill_(True)
planets[small]["visit", "planned"].fill_(False)
print("planned:", planets["visit", "planned"].tolist())

# To write through a mask, assign to it. Only the entries that you give are written.
planets[small] = {"visit": {"planned": torch.tensor([False, True])}}
show("replanned", planets[planets["visit", "planned"]])

# masked_fill() keeps the shape.
print("large radii:", planets.select("radius").masked_fill(small, 0)["radius"].tolist())
