#pragma once

#include "tensorgrove/storage/mmap.h"

/// Whether a mapped tensor still matches the file that it was mapped from.
namespace tensorgrove::storage {

/// Whether the file holds the current values of `tensor`, so that a pickle need only name it. For a
/// private mapping, this asks the kernel which pages were modified.
bool is_in_its_file(const Tensor& tensor);

/// Whether a module must copy `tensor` before holding it: an optimiser's step would change a file,
/// or a later `load_state_dict` would be refused.
bool is_tied_to_file(const Tensor& tensor);

/// Where a pickled tensor's storage lies in a file.
struct FileReference {
  Window::Kind kind;
  MapMode mode;
  int64_t offset;
  int64_t size;
  /// The file's `identity_of` when it was pickled. Older pickles have none.
  std::optional<std::string> identity;
};

/// Maps that storage again, as bytes. If another save has replaced the file, it throws unless the
/// new tensor has the same `dtype`, size and rows as the pickled one, whose shape was `sizes`.
Tensor reopen(const fs::path& path, const FileReference& where, at::ScalarType dtype,
              c10::IntArrayRef sizes);

}  // namespace tensorgrove::storage
