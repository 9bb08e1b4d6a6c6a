#include "envs/adapters/numbers.h"

#include <c10/util/ScopeExit.h>

#include <cstring>

#include "tensorgrove/leaf/route.h"

namespace tensorgrove::python {
namespace {

/// Returns false if an integer type cannot hold the number, or that would take more to tell.
template <class To, class From>
bool store(From number, To& out) {
  if constexpr (std::is_floating_point_v<From> && !std::is_floating_point_v<To>) {
    return false;
  } else {
    // NOLINTBEGIN(bugprone-signed-char-misuse): an int8 is a number
    out = static_cast<To>(number);
    return std::is_floating_point_v<To> ||
           static_cast<int64_t>(out) == static_cast<int64_t>(number);
    // NOLINTEND(bugprone-signed-char-misuse)
  }
}

template <class To>
bool copy_number(PyObject* number, To& out) {
  if (!PyLong_Check(number)) return PyFloat_Check(number) && store(PyFloat_AS_DOUBLE(number), out);
  int overflow = 0;
  const int64_t whole = PyLong_AsLongLongAndOverflow(number, &overflow);
  return overflow == 0 && store(whole, out);
}

template <class From, class To>
bool copy_items(const Py_buffer& view, int64_t count, To* out) {
  if (view.itemsize != sizeof(From)) return false;
  const auto* bytes = static_cast<const std::byte*>(view.buf);
  if constexpr (std::is_same_v<From, To>) {
    std::copy_n(bytes, view.len, reinterpret_cast<std::byte*>(out));
    return true;
  }
  bool fits = true;
  for (int64_t at = 0; at < count; ++at) {
    From number{};
    std::memcpy(&number, bytes + (at * sizeof(From)), sizeof(From));  // It may not be aligned.
    fits &= store(number, out[at]);
  }
  return fits;
}

template <class To>
bool copy_buffer(PyObject* object, c10::IntArrayRef shape, To* out) {
  if (PyObject_CheckBuffer(object) == 0 || PyBytes_Check(object)) return false;
  Py_buffer view;
  if (PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  const auto release = c10::make_scope_exit([&] { PyBuffer_Release(&view); });
  std::string_view format = view.format != nullptr ? view.format : "B";
  if (format.starts_with('=')) format.remove_prefix(1);
  if (format.size() != 1 || PyBuffer_IsContiguous(&view, 'C') == 0 ||
      !is_near(c10::DimVector(view.shape, view.shape + view.ndim), shape))
    return false;
  const int64_t count = c10::multiply_integers(shape);
  switch (format.front()) {
    case 'f':
      return copy_items<float>(view, count, out);
    case 'd':
      return copy_items<double>(view, count, out);
    case '?':
      return copy_items<bool>(view, count, out);
    case 'B':
      return copy_items<uint8_t>(view, count, out);
    case 'b':
      return copy_items<int8_t>(view, count, out);
    case 'i':
      return copy_items<int32_t>(view, count, out);
    case 'l':
    case 'q':
      return copy_items<int64_t>(view, count, out);
    default:
      return false;
  }
}

template <class To>
bool copy_as(PyObject* value, c10::IntArrayRef shape, std::byte* bytes) {
  auto* out = reinterpret_cast<To*>(bytes);
  const int64_t count = c10::multiply_integers(shape);
  if (!PyList_CheckExact(value))
    return (count == 1 && copy_number(value, *out)) ||
           (direct_route() && copy_buffer(value, shape, out));
  bool fits = PyList_GET_SIZE(value) == count;
  for (int64_t at = 0; fits && at < count; ++at)
    fits = copy_number(PyList_GET_ITEM(value, at), out[at]);
  return fits;
}

}  // namespace

bool is_near(c10::IntArrayRef a, c10::IntArrayRef b) {
  if (a.size() < b.size()) std::swap(a, b);
  return a == b || (a.size() == b.size() + 1 && a.back() == 1 && a.slice(0, b.size()) == b);
}

bool copy_directly(nb::handle value, c10::IntArrayRef shape, at::ScalarType dtype, std::byte* out) {
  switch (dtype) {
    case at::kFloat:
      return copy_as<float>(value.ptr(), shape, out);
    case at::kDouble:
      return copy_as<double>(value.ptr(), shape, out);
    case at::kBool:
      return copy_as<bool>(value.ptr(), shape, out);
    case at::kByte:
      return copy_as<uint8_t>(value.ptr(), shape, out);
    case at::kChar:
      return copy_as<int8_t>(value.ptr(), shape, out);
    case at::kInt:
      return copy_as<int32_t>(value.ptr(), shape, out);
    case at::kLong:
      return copy_as<int64_t>(value.ptr(), shape, out);
    default:
      return false;
  }
}

}  // namespace tensorgrove::python
