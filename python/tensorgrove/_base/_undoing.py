"""All-or-nothing loading of state dicts. A module keeps what it had loaded when it raises."""

import contextlib
import copy
from collections.abc import Iterator, Sequence

import torch


@contextlib.contextmanager
def undone_on_error(modules: Sequence[torch.nn.Module]) -> Iterator[None]:
    """If the block raises, `modules` get back the state that they have now."""
    states = [copy.deepcopy(module.state_dict()) for module in modules]
    # A normaliser that has no statistics yet gets them by assignment, which no state dict undoes.
    parts = [part for module in modules for part in torch.nn.Module.modules(module)]
    tables = [(table, dict(table)) for part in parts for table in (vars(part), part._buffers)]
    try:
        yield
    except Exception:
        for table, before in tables:
            table.update(before)
        for module, state in zip(modules, states, strict=True):
            module.load_state_dict(state, strict=False)
        raise
