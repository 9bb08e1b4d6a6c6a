#pragma once

#include <cstddef>

#include "runtime/torch_api.h"

/// NumPy's arrays. Only numpy_api.cpp sees its C API.
namespace tensorgrove::python {

void import_numpy();
nb::handle numpy_module();

bool is_array(nb::handle object);
/// Whether it is a NumPy scalar of a number or a boolean.
bool is_numpy_number(nb::handle object);
/// Whether it is an array of numbers or booleans.
bool is_numeric_array(nb::handle object);

/// The memory of an array, valid until Python code runs.
struct ArrayView {
  const std::byte* data;
  c10::IntArrayRef shape;
  /// Its dtype, as a format character of the `struct` module.
  char format;
  size_t item_size;
};
/// Empty unless `object` is a C-contiguous array in native byte order.
std::optional<ArrayView> view_of_array(nb::handle object);

/// A tensor that shares the array's memory. It is a copy if the array is read-only, or has strides,
/// an alignment or a byte order that a tensor cannot have.
Tensor array_to_tensor(nb::handle array);

/// `object` itself if it is an array, and else what `numpy.asarray` makes of it.
nb::object as_ndarray(nb::handle object);
c10::DimVector array_shape(nb::handle array);

/// A new array with a copy of `data`.
nb::object new_array(const std::byte* data, c10::IntArrayRef shape, at::ScalarType dtype);

/// Copies an array, a number or nested lists into `out`, cast to `dtype`. Returns a message if the
/// shape is not `shape` or a value does not fit an integer dtype. A scalar fits the shape [1].
std::optional<std::string> read_array(nb::handle source, c10::IntArrayRef shape,
                                      at::ScalarType dtype, std::byte* out);

}  // namespace tensorgrove::python
