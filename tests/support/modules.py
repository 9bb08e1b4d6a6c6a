"""Small torch modules, and a way to tell that one is as it was."""

from torch import nn


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 2))


def tied():
    module = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    module[1].weight = module[0].weight
    return module


def snapshot(module):
    """The name, identity and values of each tensor, in order, and the names of plain attributes."""
    tensors = [*module.named_parameters(), *module.named_buffers()]
    attributes = [sorted(vars(part)) for part in module.modules()]
    return [(name, id(tensor), tensor.tolist()) for name, tensor in tensors], attributes
