#include "capture/pattern.h"

#include <algorithm>
#include <bit>

#include "runtime/container.h"

namespace tensorgrove::python {
namespace {

/// Named tuples have the first attribute, and the results of operators such as `max` the second.
bool is_sequence(nb::handle object) {
  return PyTuple_CheckExact(object.ptr()) || PyList_CheckExact(object.ptr()) ||
         (PyTuple_Check(object.ptr()) &&
          (nb::hasattr(object, "_make") || nb::hasattr(object, "n_fields")));
}

}  // namespace

bool is_simple(PyObject* object) {
  return object == Py_None || PyBool_Check(object) || PyLong_CheckExact(object) ||
         PyFloat_CheckExact(object) || PyUnicode_CheckExact(object);
}

bool is_same_constant(nb::handle one, nb::handle other) {
  if (one.is(other)) return true;
  if (!one || !other || !one.type().is(other.type()) || !is_simple(one.ptr())) return false;
  const auto bits = [](nb::handle x) {
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(x.ptr()));
  };
  return PyFloat_CheckExact(one.ptr()) ? bits(one) == bits(other) : one.equal(other);
}

void Pattern::add(nb::handle object, std::vector<Value>& values, size_t depth) {
  constexpr size_t kMostTokens = 100'000;
  if (depth > kMaxDepth || tokens_.size() > kMostTokens) {
    fail(ErrorKind::Value, "capture: the arguments or results have over ", kMostTokens,
         " items, or over ", kMaxDepth, " levels");
  }
  if (is_tensor(object) || is_container(object)) {
    values.push_back(is_tensor(object) ? Value(as_tensor(object)) : Value(as_container(object)));
    tokens_.push_back({nb::none(), kPlace});
  } else if (PyDict_CheckExact(object.ptr())) {
    const nb::list items = nb::borrow<nb::dict>(object).items();
    tokens_.push_back({nb::borrow(object.type()), static_cast<Py_ssize_t>(2 * items.size())});
    for (const nb::handle item : items) {
      tokens_.push_back({item[0], kConstant});
      add(item[1], values, depth + 1);
    }
  } else if (is_sequence(object)) {
    const nb::tuple items(object);
    tokens_.push_back({nb::borrow(object.type()), static_cast<Py_ssize_t>(items.size())});
    for (const nb::handle item : items) add(item, values, depth + 1);
  } else {
    tokens_.push_back({nb::borrow(object), kConstant});
  }
}

nb::object Pattern::build(const Token*& token, const Value*& value) {
  const auto& [object, size] = *token++;
  if (size == kConstant) return object;
  if (size == kPlace) return value->is_tensor() ? to_python(*value++) : wrapped((value++)->node());
  nb::list items;
  for (Py_ssize_t at = 0; at < size; ++at) items.append(build(token, value));
  if (!object.is(reinterpret_cast<PyObject*>(&PyDict_Type))) {
    const bool is_exact = object.is(reinterpret_cast<PyObject*>(&PyTuple_Type));
    return is_exact ? nb::tuple(items) : nb::getattr(object, "_make", object)(items);
  }
  nb::dict pairs;
  for (Py_ssize_t at = 0; at < size; at += 2) pairs[items[at]] = items[at + 1];
  return pairs;
}

nb::object Pattern::filled(c10::ArrayRef<Value> values) const {
  const Token* token = tokens_.data();
  const Value* value = values.data();
  return build(token, value);
}

bool Pattern::operator==(const Pattern& other) const {
  return std::ranges::equal(tokens_, other.tokens_, [](const Token& one, const Token& another) {
    return one.size == another.size && is_same_constant(one.object, another.object);
  });
}

std::vector<nb::object> Pattern::objects() const {
  std::vector<nb::object> found;
  for (const auto& [object, size] : tokens_) {
    if (size == kConstant && !is_simple(object.ptr())) found.push_back(object);
  }
  return found;
}

void Pattern::visit(Visitor visitor) const {
  for (const Token& token : tokens_) visitor(token.object.ptr());
}

}  // namespace tensorgrove::python
