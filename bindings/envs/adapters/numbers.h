#pragma once

#include "runtime/torch_api.h"

namespace tensorgrove::python {

/// Whether the two differ at most in a last dimension of size one.
bool is_near(c10::IntArrayRef a, c10::IntArrayRef b);

/// The direct route of `read_array`, which calls nothing of NumPy's: for a number, a flat list of
/// them or a contiguous array with a shape near `shape`. Returns false for anything else, and if a
/// value does not fit an integer dtype.
bool copy_directly(nb::handle value, c10::IntArrayRef shape, at::ScalarType dtype, std::byte* out);

}  // namespace tensorgrove::python
