#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/core/node.h"

/// The Python side of classes with fields.
namespace tensorgrove::python {

struct ClassSchema : Schema {
  /// Whether numbers and arrays become tensors.
  bool casts = true;
  /// The fields in which a Python number stays one, if there is a batch that it would not fit.
  std::vector<Key> numbers;
  /// Whether values pass through the class's `_convert_field` first.
  bool converts = false;
  /// Whether results of operations get a call of `_after_rebuild`.
  bool reruns = false;
};

void install_schema(nb::module_& module);

/// The schema of a class, or of the class that a tag stands for. Null if it has none. Do not hold
/// it across user code.
const ClassSchema* schema_of(nb::handle cls);
inline const ClassSchema* schema_of(const Object& tag) {
  return tag.hosted() != nullptr ? schema_of(nb::handle(static_cast<PyObject*>(tag.hosted())))
                                 : nullptr;
}

/// What a container with `header` stores for `object` under `key`: `as_value` of it, unless its
/// class has other rules.
Value as_field(const Header& header, const Key& key, nb::handle object);

/// `td[path] = object`, by those rules. A list may give each member of a lazy stack its own shape.
TensorDict store(const TensorDict& td, const Path& path, nb::handle object, bool inplace = false);

}  // namespace tensorgrove::python
