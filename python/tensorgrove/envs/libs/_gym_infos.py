"""The part of GymWrapper that turns info dicts into entries."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from typing_extensions import Self

from tensorgrove import TensorDictBase
from tensorgrove.envs._adapters._adapter import Adapter
from tensorgrove.envs.gym_like import InfoReader, default_info_dict_reader
from tensorgrove.envs.libs._gym_vector import VectorSimulator
from tensorgrove.specs import Composite, NonTensor


class InfoReading(Adapter):
    """An adapter whose simulator returns an info dict last, or one for each row."""

    info_dict_reader: list[InfoReader]
    _vector: VectorSimulator | None = None
    # Whether the one reader is that of `read_info`, which gives way to any other.
    _reads_unasked = False

    def _batched(self, spec: Composite) -> Composite:
        return spec.expand(self.batch_size) if self.batch_size else spec

    def _read_infos(self, result: Any, output: TensorDictBase) -> TensorDictBase:
        def read(info: Mapping[str, Any], entries: TensorDictBase) -> TensorDictBase:
            for reader in self.info_dict_reader:
                returned = reader(info, entries)
                entries = entries if returned is None else returned
            return entries

        if self._vector is None:
            return read(result[-1], output)
        for row, info in result[-1].items():
            output[row] = read(info, output[row])
        return output

    def set_info_dict_reader(
        self, info_dict_reader: InfoReader | None = None, ignore_private: bool = True
    ) -> Self:
        """Adds entries from each info dict to the outputs. By default, all of them.

        In a vector environment the reader gets one row at a time, and its specs describe one row.
        """
        reader = info_dict_reader or default_info_dict_reader(ignore_private=ignore_private)
        if isinstance(reader, default_info_dict_reader) and reader.info_spec is None:
            reader.infer_specs(self._sample_infos())
        if self._reads_unasked:
            kept = self.full_observation_spec.clone()
            for key in self.info_dict_reader.pop().keys:  # type: ignore[attr-defined]
                del kept[key]
            self.observation_spec, self._reads_unasked = kept, False
        self._add_specs_of(reader)
        self.info_dict_reader.append(reader)
        return self

    def _own_keys(self) -> set[Any]:
        return {*self.observation_keys, *self.reward_keys, *self.done_keys, *self.action_keys}

    def _add_specs_of(self, reader: InfoReader) -> None:
        specs = Composite(getattr(reader, "info_spec", None))
        if clashes := sorted(map(str, self._own_keys() & set(specs.keys(True, True)))):
            raise ValueError(f"the info entries {clashes} would overwrite the environment's own")
        self.observation_spec = self.full_observation_spec.clone().update(self._batched(specs))

    def _read_all_numbers(self) -> None:
        """Adds a reader for the info entries that hold only numbers and whose keys are free."""
        found = default_info_dict_reader().infer_specs(self._sample_infos())
        taken = {key if isinstance(key, str) else key[0] for key in self._own_keys()}
        for key, spec in found.items(True, True):
            if isinstance(spec, NonTensor):
                taken.add(key if isinstance(key, str) else key[0])
        if specs := {key: spec for key, spec in found.items() if key not in taken}:
            self.set_info_dict_reader(default_info_dict_reader([*map(str, specs)], specs))
            self._reads_unasked = True

    def auto_register_info_dict(
        self, ignore_private: bool = True, *, info_dict_reader: InfoReader | None = None
    ) -> Self:
        """The same as `set_info_dict_reader`, for an environment that has no reader yet."""
        if self.info_dict_reader and not self._reads_unasked:
            raise RuntimeError("the environment already has an info reader")
        return self.set_info_dict_reader(info_dict_reader, ignore_private)

    def _sample_infos(self) -> list[Any]:
        """The info dicts of a reset and of a random step."""
        env, vector = self._env, self._vector
        self._has_been_reset = False
        if vector is None:
            return [env.reset()[1], env.step(env.action_space.sample())[4]]
        results = vector.reset(None, {}, True), vector.step(env.action_space.sample(), [], True)
        return [info for result in results for info in result[-1].values()]
