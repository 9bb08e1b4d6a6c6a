#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/core/node.h"

/// How container classes with fields, such as tensorclasses, convert the values that they store.
namespace tensorgrove::python {

struct ClassSchema : Schema {
  /// Whether numbers and arrays become tensors.
  bool casts = true;
  /// The fields that keep a Python number as non-tensor data if the container has batch dimensions,
  /// since a scalar tensor would not match those.
  std::vector<Key> numbers;
  /// Whether values pass through the class's `_convert_field` first.
  bool converts = false;
  /// Whether `_after_rebuild`, which runs `__post_init__`, is called on the results of operations.
  bool reruns = false;
};

void install_schema(nb::module_& module);

/// The schema of a class, or null if it has none. User code can replace it, and so free this one.
const ClassSchema* schema_of(nb::handle cls);
inline const ClassSchema* schema_of(const Object& tag) {
  return tag.hosted() != nullptr ? schema_of(nb::handle(static_cast<PyObject*>(tag.hosted())))
                                 : nullptr;
}

/// What a container with `header` stores for `object` under `key`: `as_value` of it, unless its
/// class has other rules.
Value as_field(const Header& header, const Key& key, nb::handle object);

/// `td[path] = object`, converted by `as_field`. If `td` is a lazy stack, a list gives each member
/// its own item, and their shapes may differ.
TensorDict store(const TensorDict& td, const Path& path, nb::handle object, bool inplace = false);

}  // namespace tensorgrove::python
