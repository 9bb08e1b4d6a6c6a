"""A mapped TensorDict as a dataset: it is filled once, and a loader reads whole batches of it."""

import tempfile

import torch
from torch.utils.data import DataLoader

from tensorgrove import TensorDict

SAMPLES, SIDE = 1024, 8
torch.manual_seed(0)


def draw(count: int) -> TensorDict:
    """Noisy pictures with one bright row, whose number is the label."""
    labels = torch.randint(SIDE, (count,))
    pictures = torch.randint(64, (count, SIDE, SIDE), dtype=torch.uint8)
    pictures[torch.arange(count), labels] += 128
    return TensorDict(picture=pictures, label=labels, batch_size=[count])


with tempfile.TemporaryDirectory() as folder:
    buffer = draw(1).expand(SAMPLES).memmap_like(folder)
    for part in buffer.split(256):
        part.update_(draw(len(part)))

    dataset = TensorDict.load_memmap(folder, mode="r")
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(SIDE * SIDE, SIDE))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
    # The loader asks for all rows of a batch in one index, so nothing is left to collate.
    for batch in DataLoader(dataset, batch_size=32, shuffle=True, collate_fn=lambda batch: batch):
        loss = torch.nn.functional.cross_entropy(model(batch["picture"] / 255), batch["label"])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

test = draw(200)
right = model(test["picture"] / 255).argmax(1) == test["label"]
print("learnt:", right.float().mean().item() > 0.95)
