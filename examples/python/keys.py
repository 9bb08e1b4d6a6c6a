"""Reading, writing and reorganising the entries of a day's weather readings."""

import torch

from tensorgrove import TensorDict

day = TensorDict(temperature=torch.tensor([9.0, 14.0, 18.0, 11.0]), batch_size=[4])

# A tuple is a path. Setting one creates the levels on the way.
day["wind", "speed"] = torch.tensor([2.0, 5.0, 7.0, 3.0])
day["wind"]["bearing"] = torch.tensor([180, 200, 270, 260])
print("top level:", list(day.keys()))
print("leaves:", list(day.keys(include_nested=True, leaves_only=True)))

# Brackets insist on a key, and get() does not.
print("rain:", day.get("rain", "not measured"))

# update() merges level by level, so the wind keeps its speed and bearing.
day.update({"wind": {"gust": day["wind", "speed"] * 1.5}})
day.rename_key_("temperature", ("air", "temperature"))

# select(), exclude() and flatten_keys() make new containers around the same tensors.
columns = day.exclude(("wind", "bearing")).flatten_keys("/")
print("columns:", sorted(columns.keys()))
print("shared:", columns["wind/gust"] is day.select("wind")["wind", "gust"])

# What a `with` block does to the flat form is written back when it ends.
with day.flatten_keys("/") as flat:
    flat["air/fahrenheit"] = flat["air/temperature"] * 9 / 5 + 32
print("air:", sorted(day["air"].keys()))

# A lock freezes the keys, and leaves the values free.
day.lock_().set_(("wind", "gust"), torch.zeros(4))
try:
    day["rain"] = torch.zeros(4)
except RuntimeError as error:
    print("refused:", error)
