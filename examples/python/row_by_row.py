"""An empty container learns its entries from the first row that is written into it."""

import torch

from tensorgrove import TensorDict

STEPS, SECONDS = 6, 0.25
log = TensorDict(batch_size=[STEPS])

position, velocity = torch.tensor([0.0, 5.0]), torch.tensor([2.0, 0.0])
for step in range(STEPS):
    velocity = velocity + torch.tensor([0.0, -10.0]) * SECONDS
    position = position + velocity * SECONDS
    row = TensorDict(ball={"position": position, "velocity": velocity})
    if position[1] < 0:
        position, velocity = position.abs(), velocity.abs() / 2
        row.update({"rebound": velocity[1], "event": "bounce"})
    # The first write of a key allocates all its rows. Later ones only copy.
    log[step] = row

print("positions:", list(log["ball", "position"].shape))

# Rows that were never given an entry hold zero, or None for text.
print("rebound:", log["rebound"].tolist())
print("event:", list(log["event"]))

# When a row is at hand, new_zeros() allocates everything before the loop starts.
print("allocated:", list(log[0].select("ball").new_zeros(1000)["ball", "velocity"].shape))
