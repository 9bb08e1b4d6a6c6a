#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/core/key.h"

/// Keys, shapes and indices, from Python and back. Each `as_` function throws a clear error.
namespace tensorgrove::python {

/// The key for a str. The reference is into a cache, and is valid until the next conversion.
const Key& as_key(nb::handle text);
nb::object to_python(const Key& key);

/// Whether `object` is meant as a key: a str, or a tuple that starts with one at any depth.
bool is_path(nb::handle object);
/// A str, or tuples of them nested in any way.
Path as_path(nb::handle object);
/// A str for one part, else a tuple.
nb::object to_python(const Path& path);
nb::object to_python(const Trail& trail);
/// A list of keys, or one key.
std::vector<Path> as_paths(nb::handle object);

/// One size, or a sequence of them.
Shape as_shape(nb::handle object);
c10::DimVector as_sizes(nb::handle object);
/// The shape in a call such as `reshape(2, 3)` or `reshape((2, 3))`.
Shape shape_from_args(const nb::args& args);

/// A str, or None for no name.
Name as_name(nb::handle name);
std::vector<Name> as_names(nb::handle names);
/// The same, but None leaves `rank` dimensions unnamed.
std::vector<Name> as_names(nb::handle names, size_t rank);
nb::object to_python(const std::vector<Name>& names);

/// The index in `td[object]`, which may be any index that a tensor takes.
Index as_index(nb::handle object);

/// Empty unless `object` is a Python or NumPy number.
std::optional<at::Scalar> as_number(nb::handle object);

/// The text in UTF-8. The view is valid while the str lives.
std::string_view as_view(nb::handle text);
std::string as_string(nb::handle text);
nb::object to_python(const std::string& text);

}  // namespace tensorgrove::python
