#pragma once

#include "runtime/casters.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/operands.h"
#include "tensorgrove/ops/replace_contents.h"

/// Conversions of arguments that several files of bindings need.
namespace tensorgrove::python {

/// Keyword arguments, for methods that must distinguish a missing argument from None.
class Options {
 public:
  Options(const char* op, const nb::kwargs& kwargs) : op_(op), kwargs_(kwargs) {}

  /// The argument `name`; invalid if it is absent.
  nb::handle take(const char* name);
  /// The same, but None counts as absent.
  nb::handle given(const char* name);
  bool flag(const char* name, bool fallback = false);
  template <class T>
  std::optional<T> get(const char* name) {
    const nb::handle value = given(name);
    return value.is_valid() ? std::optional(load<T>(value)) : std::nullopt;
  }
  /// Throws if there is an argument that was not read.
  void finish() const;

 private:
  const char* op_;
  const nb::kwargs& kwargs_;
  c10::SmallVector<std::string_view, 12> taken_;
};

inline bool is_true(nb::handle object) { return static_cast<bool>(nb::bool_(object)); }

/// The test for an `is_leaf` argument, which is called with an entry's class. Empty for None.
LeafTest as_leaf_test(nb::handle is_leaf);

/// The device and dtype in the arguments of a `to` method.
leaf::Destination as_destination(const nb::args& args, Options& options);
leaf::Destination as_destination(const nb::args& args, const nb::kwargs& kwargs);

/// A number, or a tensor of one.
at::Scalar as_scalar(nb::handle object);
TENSORGROVE_CONVERSION(at::Scalar, const_name("object"), as_scalar);

/// The keys in an `nb::args` or an `nb::list`.
c10::SmallVector<Path, 4> paths_in(const auto& keys) {
  c10::SmallVector<Path, 4> paths;
  for (const nb::handle key : keys) paths.push_back(as_path(key));
  return paths;
}

/// A key as a tuple, even if it has one part.
nb::object as_tuple(const Path& path);

/// `make(self, args...)`. With `inplace`, the result replaces the contents of `self`.
template <class Make, class... Args>
TensorDict maybe_in_place(const char* op, const TensorDict& self, bool inplace, const Make& make,
                          const Args&... args) {
  if (!inplace) return make(self, args...);
  return modify(self, Path(),
                [&](const TensorDict& td) { replace_contents(op, td, make(td, args...)); });
}

}  // namespace tensorgrove::python
