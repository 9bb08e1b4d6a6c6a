#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/storage/compression.h"
#include "tensorgrove/storage/mmap.h"

/// Containers in folders and archives of mapped files. Each save is all or nothing.
namespace tensorgrove::storage {

struct SaveOptions {
  size_t num_threads = 0;
  /// Otherwise a tensor that is mapped from another folder is an error, and is not duplicated.
  bool copy_existing = false;
  /// Otherwise it is an error to replace a tensor's file.
  bool exists_ok = true;
  bool escapes_keys = true;
  /// One file instead of a folder. By default, if the path ends in ".tdz".
  std::optional<bool> archive;
  Compression compression = Compression::Stored;
};

/// Writes `td` to `path`, and waits for the disk. Returns the same data, mapped from there: locked
/// and shared with a folder, guarded from an archive. With no path, it goes to the folder that
/// `td` came from, or else to anonymous shared memory.
TensorDict save(const TensorDict& td, const fs::path& path, const SaveOptions& options = {});
/// The same, but it waits for the disk only if it replaces earlier data.
TensorDict memmap(const TensorDict& td, const fs::path& path = {}, const SaveOptions& options = {});
/// The same in place.
TensorDict memmap_(const TensorDict& td, const fs::path& path = {},
                   const SaveOptions& options = {});
/// The same with zeros, which take no room yet.
TensorDict memmap_like(const TensorDict& td, const fs::path& path = {},
                       const SaveOptions& options = {});

struct LoadOptions {
  /// SharedIfWritable is Guarded for an archive, whose checksums a write would spoil.
  MapMode mode = MapMode::Guarded;
  /// The nested container to load alone.
  Path subpath;
  /// For decompression.
  size_t num_threads = 0;
  bool allow_pickle = false;
  bool escapes_keys = true;
};

/// Maps a folder or an archive. It reads no tensor, and changes no file.
TensorDict load(const fs::path& path, const LoadOptions& options = {});

/// A mapped copy of `tensor`, or zeros like it: in the file `path`, or with none, anonymous. Zeros
/// leave the values of a file that exists.
Tensor map_copy(const Tensor& tensor, const fs::path& path = {}, bool copies_values = true);

/// Adds `map_copy` of `tensor` to a mapped container and to its folder, though it is locked.
Tensor make_memmap(const TensorDict& td, const Path& key, const Tensor& tensor,
                   bool copies_values = true, bool escapes_keys = true);

/// Adds `rows` to the container in a folder, along its first dimension. Writers take turns.
void append_memmap(const fs::path& path, const TensorDict& rows, bool allow_pickle = false);

/// Whether `td` came from `memmap` or its like, and is still locked.
bool is_memmap(const TensorDict& td);

/// The folder that `td` was mapped from, to write. Empty if there is none.
fs::path folder_of(const TensorDict& td);

}  // namespace tensorgrove::storage
