"""`tensorgrove convert`, which is exact or refuses."""

from __future__ import annotations

import argparse
import shutil
import warnings
from pathlib import Path
from typing import Any

import tensorgrove
from tensorgrove import TensorDict
from tensorgrove._base._staging import staged_file
from tensorgrove._cli import _losses, _parts, _writing
from tensorgrove._cli._formats import STORES, TABLES, TEXT, target_format
from tensorgrove._cli._losses import listed, name_of
from tensorgrove._cli._progress import watching_save
from tensorgrove._cli._reading import Source
from tensorgrove._stores._backend import KeyPath
from tensorgrove._tables import _parquet
from tensorgrove.datasets import _spool


class Conversion:
    """One run of the command. Nothing is written before all that would be lost is known."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.target: Path = options.target.expanduser()
        self.format = target_format(self.target)
        self.source = Source(options)
        self.arrays, self.is_lossy = options.arrays, options.lossy
        self.excluded: dict[str, bool] = dict.fromkeys(options.exclude, False)
        """Each name, and whether an entry had it."""
        self.losses: list[str] = []
        if self.arrays and self.format != "parquet":
            raise ValueError(f"--arrays is for Parquet files, not {self.target}")

    def is_excluded(self, path: KeyPath) -> bool:
        for end in range(1, len(path) + 1) if self.excluded else ():
            for name in self.excluded.keys() & {"/".join(path[:end]), ".".join(path[:end])}:
                self.excluded[name] = True
                return True
        return False

    def lose(self, what: str, names: list[str]) -> None:
        if names:
            self.losses.append(f"{what}: {listed(names)}")

    def check(self) -> None:
        """Refuses, or with --lossy warns, if anything found so far would be lost."""
        losses, self.losses = self.losses, []
        if losses and not self.is_lossy:
            raise ValueError(
                f"{self.target} would lose {'; '.join(losses)}. Choose another format, name "
                "entries to leave out with --exclude, or accept the loss with --lossy."
            )
        for loss in losses:
            warnings.warn(f"left out {loss}", stacklevel=1)

    def check_excluded(self) -> None:
        if unknown := [name for name, was_found in self.excluded.items() if not was_found]:
            raise ValueError(f"--exclude: {self.source.path} has no entry {listed(unknown)}")

    def run(self) -> None:
        source = self.source
        if source.is_archive:
            tensorgrove.verify_archive(source.path)
        has_pyarrow = source.format == "parquet" and _parquet._has_pyarrow("Parquet")
        if has_pyarrow and self.format == "parquet" and not self._reshapes():
            _writing.write_parquet_tables(_parts.parquet_tables(source), self.target)
            return
        opened: Any = None if source.format in TEXT or has_pyarrow else source.open()
        try:
            if source.format == self.format == "h5":
                self._copy_hdf5(opened)
            elif source.format == self.format == "safetensors" and not self.excluded:
                self._copy_file()
            else:
                self._convert(opened, has_metadata=has_pyarrow or source.format == "safetensors")
        finally:
            if source.format in STORES:
                opened.close()

    def _reshapes(self) -> bool:
        return bool(self.arrays or self.excluded or self.source.table_options())

    def _copy_file(self) -> None:
        size = self.source.path.stat().st_size
        with watching_save(self.target, size), staged_file(self.target) as staged:
            shutil.copyfile(self.source.path, staged)

    def _copy_hdf5(self, store: Any) -> None:
        """HDF5 copies its own objects, with their types, attributes and compression."""
        if not self.excluded:
            self._copy_file()
            return
        import h5py

        def copy(group: Any, into: Any, path: KeyPath) -> None:
            into.attrs.update(group.attrs)
            for name in group:
                if self.is_excluded(own := (*path, name)):
                    continue
                starts = tuple(f"{joint.join(own)}{joint}" for joint in "/.")
                is_group = isinstance(group[name], h5py.Group)
                if is_group and any(each.startswith(starts) for each in self.excluded):
                    copy(group[name], into.create_group(name, track_order=True), own)
                else:
                    group.copy(name, into, expand_refs=True)

        with (
            watching_save(self.target, self.source.path.stat().st_size),
            staged_file(self.target) as staged,
            h5py.File(staged, "w", track_order=True) as file,
        ):
            copy(store.file, file, ())
            self.check_excluded()

    def _store_attributes(self, store: Any) -> _losses.Attributes:
        """Those that the target can hold. The others are lost, and so are the names in types."""
        kept: _losses.Attributes = {}
        lost, typed = [], []
        for path, node in _losses.store_nodes(store):
            if self.is_excluded(path):
                continue
            if what := _losses.type_names_of(node):
                typed.append(f"{what} of {name_of(path)}")
            for name, value in _losses.attributes_of(node).items():
                try:
                    if self.format not in STORES:
                        raise TypeError("the format has no attributes")
                    kept.setdefault(path, {})[name] = _losses.attribute_for(self.format, value)
                except (TypeError, ValueError):
                    lost.append(f"{name} of {name_of(path)}" if path else name)
        self.lose("attributes", lost)
        self.lose("the names in types", typed)
        return kept

    def _convert(self, opened: Any, *, has_metadata: bool) -> None:
        source, attributes = self.source, None
        if source.format in STORES:
            attributes = self._store_attributes(opened)
        elif source.format == "dataset":
            videos = getattr(opened, "videos", [])
            self.lose("videos", [it for it in videos if not self.is_excluded(tuple(it.split(".")))])
        with _spool.beside(self.target) as folder:
            # Reading a large file takes long, so what is known by now is refused now.
            if self.format not in TABLES:
                self.check()
            td = _parts.read(source, opened, self.is_excluded, folder)
            self.check_excluded()
            if has_metadata:
                self.lose("metadata", list(_losses.file_metadata(source)))
            if source.format == "csv":
                titles = [f"{line!r:.60}" for line in _parts.title_lines(source)]
                self.lose("the lines above the table, which --skiprows leaves out", titles)
            td = self._fitted(td, opened)
            self.check()
            if attributes:
                attributes = {at: own for at, own in attributes.items() if not at or at in td}
            is_arrow = source.format in ("parquet", "arrow")
            arrays = self.arrays or ("list" if is_arrow and self.format == "parquet" else None)
            _writing.save(td, self.target, arrays=arrays, attributes=attributes)

    def _fitted(self, td: TensorDict, opened: Any) -> TensorDict:
        """`td` as the target can hold it. What that leaves out is added to the losses."""
        is_store = self.source.format in STORES
        if is_store or self.source.format == "numpy":
            td = _losses.with_jagged(td)
        if self.format in ("mapped", "consolidated"):
            return td
        if self.format in TABLES:
            is_guessed = is_store and opened._catalog.stored[()].batch is None
            td, others = _losses.as_rows(td, is_guessed=is_guessed)
            self.lose(f"entries that do not have the {len(td):,} rows of the others", others)
        for kind, keys in _losses.unfit_entries(td, self.format).items():
            self.lose(kind, list(map(name_of, keys)))
            td = td.exclude(*keys)
        return td
