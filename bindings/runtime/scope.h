#pragma once

#include <functional>

#include "runtime/casters.h"

/// Results as context managers. A result remembers how it was made, and its source weakly, so
/// that leaving `with td.permute(1, 0) as result:` can write it back.
namespace tensorgrove::python {

/// Gives a result the form of its source again.
using Undo = std::function<TensorDict(const TensorDict& result, const TensorDict& source)>;

/// A container on its way to Python that is also a context manager.
struct Scoped {
  nb::object object;
};

template <>
struct Conversion<Scoped> {
  static constexpr auto name = const_name("tensorgrove.TensorDict");
  static nb::object dump(const Scoped& value) { return value.object; }
};

/// `result`, which a block that ends without an error writes back to `source` through `undo`.
Scoped writing_back(const TensorDict& result, const TensorDict& source, Undo undo);
/// `writing_back` for an inverse that needs no source: `undo(result, args...)`.
template <auto undo, class... Args>
Scoped undone_by(const TensorDict& result, const TensorDict& source, Args... args) {
  return writing_back(result, source,
                      [... args = std::move(args)](const TensorDict& td, const TensorDict&) {
                        return undo(td, args...);
                      });
}

/// `td`, on which `restore` is called however a block ends.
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
