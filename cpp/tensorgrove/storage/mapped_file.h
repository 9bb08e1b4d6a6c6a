#pragma once

#include "tensorgrove/storage/mmap.h"

/// What a mapped tensor has to do with its file by now.
namespace tensorgrove::storage {

/// Whether its file holds the values of `tensor`, so that the file's name can stand for them. For a
/// private mapping, the system says which pages were written, by whatever route.
bool is_in_its_file(const Tensor& tensor);

/// Whether a module must not hold `tensor` itself: an optimiser's step would reach a file, or a
/// later load of weights would be refused.
bool is_tied_to_file(const Tensor& tensor);

/// Throws unless the file at `path` has the bytes of a tensor like the one that was pickled. Its
/// folder's metadata must say so.
void check_same_form(const fs::path& path, int64_t size, at::ScalarType dtype,
                     c10::IntArrayRef sizes);

}  // namespace tensorgrove::storage
