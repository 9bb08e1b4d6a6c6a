#pragma once

#include <functional>

#include "runtime/casters.h"

/// Results as context managers. A result keeps the inverse of its operation and a weak reference to
/// its source, so that the end of `with td.permute(1, 0) as result:` can write it back.
namespace tensorgrove::python {

/// The inverse of an operation: gives a result the shape, keys or dtypes of its source again.
using Undo = std::function<TensorDict(const TensorDict& result, const TensorDict& source)>;

/// The wrapper of a container that has an action for the end of a `with` block.
struct Scoped {
  nb::object object;
};

template <>
struct Conversion<Scoped> {
  static constexpr auto name = const_name("tensorgrove.TensorDict");
  static nb::object dump(const Scoped& value) { return value.object; }
};

/// Returns `result`. If a `with` block on it ends without an error, the inverse `undo` is applied
/// to it, and that is written back to `source`.
Scoped writing_back(const TensorDict& result, const TensorDict& source, Undo undo);
/// `writing_back` for an inverse that needs no source: `undo(result, args...)`.
template <auto undo, class... Args>
Scoped undone_by(const TensorDict& result, const TensorDict& source, Args... args) {
  return writing_back(result, source,
                      [... args = std::move(args)](const TensorDict& td, const TensorDict&) {
                        return undo(td, args...);
                      });
}

/// Returns `td`. When a `with` block on it ends, even with an error, `restore(td)` is called.
Scoped restoring(const TensorDict& td, std::function<void(const TensorDict&)> restore);

void enter_scope(const TensorDict& td);
void leave_scope(const TensorDict& td, bool succeeded);

/// The raw attribute `_pending`, through which compiled code passes on a result that a `with` block
/// may still write back. It is True if `self` has an action for a block that has not begun, or
/// None.
nb::object get_pending(nb::handle self);

/// Takes None, or `(source, method, args, kwargs)`: the call on `source` that made `self`. If
/// `source` is None, it is the call to make on `self` at the end of the block.
void set_pending(nb::handle self, nb::handle call);

}  // namespace tensorgrove::python
