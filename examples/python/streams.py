"""Sensors that report at their own rates, gathered into one batch for each second."""

import asyncio

import torch

from tensorgrove import LazyStackedTensorDict, TensorDict, lazy_stack

RATES = {"gps": 1, "compass": 2, "gyroscope": 4}
SECONDS = 3


async def listen(name: str, rate: int, seconds: list[TensorDict]) -> None:
    """Files each reading under the second in which it was taken."""
    for second in seconds:
        # Appending to a lazy stack copies nothing, so the count need not be known.
        readings = LazyStackedTensorDict()
        for tick in range(rate):
            await asyncio.sleep(0.01 / rate)
            readings.append(TensorDict(value=torch.randn(3), offset=tick / rate))
        second[name] = readings.contiguous()


async def record() -> LazyStackedTensorDict:
    seconds = [TensorDict() for _ in range(SECONDS)]
    await asyncio.gather(*(listen(name, rate, seconds) for name, rate in RATES.items()))
    return lazy_stack(seconds)


recording = asyncio.run(record())
for name in RATES:
    print(f"{name}:", list(recording[name, "value"].shape))

# Stacked side by side, the sensors have unequal lengths. Read them padded, or as a jagged tensor.
sensors = lazy_stack([recording[0][name] for name in RATES])
print("batch:", list(sensors.batch_size))
print("padded:", sensors.get("offset", as_padded_tensor=True, padding_value=-1).tolist())
print("lengths:", sensors.densify(layout=torch.jagged)["value"].offsets().diff().tolist())
