#pragma once

#include <vector>

#include "runtime/torch_api.h"
#include "tensorgrove/core/object.h"

namespace tensorgrove::python {

/// Sets the hooks through which the core calls Python (core/host.h).
void install_host();
void set_unbatched_class(const nb::type_object& cls);

/// Any Python object as a non-tensor value. None becomes the empty Object.
Object as_object(nb::handle object);
/// The same for each item of an iterable.
std::vector<Object> as_object_list(nb::handle items);
nb::object to_python(const Object& object);
/// The index as a tuple.
nb::object to_python(IndexRef index);

}  // namespace tensorgrove::python
