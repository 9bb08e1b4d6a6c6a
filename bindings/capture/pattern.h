#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/core/value.h"

namespace tensorgrove::python {

/// Whether it is None, a number or text.
bool is_simple(PyObject* object);
/// Compares such objects by value, and others by identity. It runs no Python code.
bool is_same_constant(nb::handle one, nb::handle other);

/// Tuples, lists and dicts, nested in any way, with places for the tensors and containers in them.
/// Any other object in them is a constant.
class Pattern {
 public:
  Pattern() = default;
  /// The pattern of `object`. It appends what was in the places to `values`.
  Pattern(nb::handle object, std::vector<Value>& values) { add(object, values, 0); }

  /// A new object with `values` in the places.
  nb::object filled(c10::ArrayRef<Value> values) const;
  /// Numbers and text are compared by value, and other constants by identity.
  bool operator==(const Pattern& other) const;
  /// The constants that are not None, numbers or text.
  std::vector<nb::object> objects() const;
  void visit(Visitor visitor) const;

 private:
  static constexpr Py_ssize_t kPlace = -1;
  static constexpr Py_ssize_t kConstant = -2;
  /// A place, a constant, or a class followed by `size` items. A dict has keys and values in turn.
  struct Token {
    nb::object object;
    Py_ssize_t size;
  };

  void add(nb::handle object, std::vector<Value>& values, size_t depth);
  static nb::object build(const Token*& token, const Value*& value);

  c10::SmallVector<Token, 6> tokens_;
};

}  // namespace tensorgrove::python
