#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/storage/compression.h"
#include "tensorgrove/storage/mmap.h"

/// Containers in folders and archives of mapped files. Each save is all or nothing.
namespace tensorgrove::storage {

struct SaveOptions {
  size_t num_threads = 0;
  /// If false, saving a tensor that is mapped from another folder is an error.
  bool copy_existing = false;
  /// If false, replacing a tensor's file is an error.
  bool exists_ok = true;
  bool escapes_keys = true;
  /// Write one archive instead of a folder. By default, true if the path ends in ".tdz".
  std::optional<bool> archive;
  Compression compression = Compression::Stored;
};

/// Writes `td` to `path` and syncs it. Returns the same data mapped from there: locked and writable
/// for a folder, `MapMode::Guarded` for an archive. With no path, it writes to the folder that `td`
/// came from, or else to anonymous shared memory.
TensorDict save(const TensorDict& td, const fs::path& path, const SaveOptions& options = {});
/// Like `save`, but it syncs only if it replaces earlier data.
TensorDict memmap(const TensorDict& td, const fs::path& path = {}, const SaveOptions& options = {});
/// Like `memmap`, but it gives the mapped tensors to `td` itself.
TensorDict memmap_(const TensorDict& td, const fs::path& path = {},
                   const SaveOptions& options = {});
/// Like `memmap`, but it writes zeros, as sparse files.
TensorDict memmap_like(const TensorDict& td, const fs::path& path = {},
                       const SaveOptions& options = {});

struct LoadOptions {
  /// For an archive, SharedIfWritable means Guarded, since a write would break its checksums.
  MapMode mode = MapMode::Guarded;
  /// The key of a nested container, to load only that.
  Path subpath;
  /// For decompression.
  size_t num_threads = 0;
  bool allow_pickle = false;
  bool escapes_keys = true;
};

/// Maps a folder or an archive. It reads no tensor, and changes no file.
TensorDict load(const fs::path& path, const LoadOptions& options = {});

/// A copy of `tensor`, mapped from the file `path` or, with no path, in anonymous shared memory.
/// Without `copies_values` it holds zeros, or what the file has if that exists.
Tensor map_copy(const Tensor& tensor, const fs::path& path = {}, bool copies_values = true);

/// Adds a mapped copy of `tensor` to a mapped container, despite its lock, and to its folder.
Tensor make_memmap(const TensorDict& td, const Path& key, const Tensor& tensor,
                   bool copies_values = true, bool escapes_keys = true);

/// Adds `rows` to the container in a folder, along its first dimension, under the folder's lock.
void append_memmap(const fs::path& path, const TensorDict& rows, bool allow_pickle = false);

/// Whether `td` came from `memmap` or its like, and is still locked.
bool is_memmap(const TensorDict& td);

/// The folder that `td` was mapped from, to write. Empty if there is none.
fs::path folder_of(const TensorDict& td);

}  // namespace tensorgrove::storage
