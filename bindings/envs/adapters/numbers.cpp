#include "envs/adapters/numbers.h"

#include <ATen/Dispatch_v2.h>
#include <c10/util/ScopeExit.h>

#include <cstring>

#include "runtime/numpy_api.h"
#include "tensorgrove/leaf/numbers.h"
#include "tensorgrove/leaf/route.h"

namespace tensorgrove::python {
namespace {

/// Returns false if an integer type cannot hold the number, and for any real number.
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
bool copy_items(const ArrayView& view, int64_t count, To* out) {
  if (view.item_size != sizeof(From)) return false;
  const std::byte* bytes = view.data;
  if constexpr (std::is_same_v<From, To>) {
    std::copy_n(bytes, count * sizeof(From), reinterpret_cast<std::byte*>(out));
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
bool copy_view(const ArrayView& view, c10::IntArrayRef shape, int64_t count, To* out) {
  if (!is_near(view.shape, shape)) return false;
  switch (view.format) {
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
bool copy_buffer(PyObject* object, c10::IntArrayRef shape, int64_t count, To* out) {
  if (const auto array = view_of_array(object)) return copy_view(*array, shape, count, out);
  if (is_array(object) || PyObject_CheckBuffer(object) == 0 || PyBytes_Check(object)) return false;
  Py_buffer view;
  if (PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  const auto release = c10::make_scope_exit([&] { PyBuffer_Release(&view); });
  std::string_view format = view.format != nullptr ? view.format : "B";
  if (format.starts_with('=')) format.remove_prefix(1);
  const c10::DimVector sizes(view.shape, view.shape + view.ndim);
  return format.size() == 1 && PyBuffer_IsContiguous(&view, 'C') != 0 &&
         copy_view({static_cast<const std::byte*>(view.buf), sizes, format.front(),
                    static_cast<size_t>(view.itemsize)},
                   shape, count, out);
}

template <class To>
bool copy_as(PyObject* value, c10::IntArrayRef shape, std::byte* bytes) {
  auto* out = reinterpret_cast<To*>(bytes);
  const int64_t count = c10::multiply_integers(shape);
  if (count == 1 && copy_number(value, *out)) return true;
  if (!PyList_CheckExact(value) && !(PyTuple_CheckExact(value) && shape.size() == 1))
    return direct_route() && copy_buffer(value, shape, count, out);
  bool fits = PySequence_Fast_GET_SIZE(value) == count;
  for (int64_t at = 0; fits && at < count; ++at)
    fits = copy_number(PySequence_Fast_GET_ITEM(value, at), out[at]);
  return fits;
}

/// The position that the numbers at `given` stand for, which is NaN if a one-hot score is.
template <class Number>
double position_of(const Number* given, int64_t width, bool is_one_hot) {
  if (!is_one_hot) return static_cast<double>(*given);
  int64_t best = 0;
  bool has_nan = false;
  for (int64_t at = 0; at < width; ++at) {
    has_nan |= std::isnan(static_cast<double>(given[at]));
    best = given[at] > given[best] ? at : best;
  }
  return has_nan ? std::nan("") : static_cast<double>(best);
}

template <class Number>
void find_positions(const DiscreteSpec& spec, const Path& key, const Number* given,
                    std::span<int64_t> positions) {
  const auto mask =
      spec.mask().defined() ? leaf::read_all<uint8_t>(spec.mask()) : std::vector<uint8_t>();
  const auto nvec =
      spec.nvec().defined() ? leaf::read_all<int64_t>(spec.nvec()) : std::vector<int64_t>();
  const c10::IntArrayRef counts = nvec.empty() ? spec.counts() : nvec;
  const bool is_one_hot = spec.is_one_hot();
  // `start` is where the options of this choice begin, in the mask or in one-hot values.
  for (size_t at = 0, start = 0, column = 0; at < positions.size(); ++at) {
    const int64_t count = counts[column];
    const double choice = position_of(given + (is_one_hot ? start : at), count, is_one_hot);
    const bool is_in_range = choice >= 0 && choice < static_cast<double>(count);
    positions[at] = is_in_range ? static_cast<int64_t>(choice) : -1;
    if (!is_in_range || static_cast<double>(positions[at]) != choice) {
      if (std::isnan(choice)) fail(ErrorKind::Runtime, "step: the action ", key, " holds NaN");
      fail(ErrorKind::Runtime, "step: the action ", key, " holds ", choice,
           ", which is not a whole number from 0 to ", count - 1);
    }
    if (!mask.empty() && mask[(start + positions[at]) % mask.size()] == 0)
      fail(ErrorKind::Runtime, "step: the action ", key, " holds ", choice,
           positions.size() > 1 ? c10::str(" at position ", at) : "",
           ", which its mask does not allow");
    start += count;
    if (++column == counts.size()) column = 0;
  }
}

}  // namespace

bool is_near(c10::IntArrayRef a, c10::IntArrayRef b) {
  if (a.size() < b.size()) std::swap(a, b);
  return (a.size() == b.size() || (a.size() == b.size() + 1 && a.back() == 1)) &&
         std::equal(b.begin(), b.end(), a.begin(), std::equal_to());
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

Tensor in_cpu_memory(const Path& key, Tensor tensor) {
  if (leaf::is_cpu_memory(tensor) && tensor.is_contiguous()) return tensor;
  tensor = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
  if (!leaf::is_cpu_memory(tensor))
    fail(ErrorKind::Runtime, "step: entry ", key, " has no values to give to a simulator");
  return tensor;
}

Positions::Positions(const DiscreteSpec& spec, const Path& key, Tensor action)
    : shape(action.sizes()) {
  if (spec.is_one_hot()) shape.pop_back();
  if (spec.is_one_hot() && spec.is_multi()) shape.push_back(std::ssize(spec.counts()));
  values.resize_for_overwrite(c10::multiply_integers(shape));
  action = in_cpu_memory(key, std::move(action));
  AT_DISPATCH_V2(
      action.scalar_type(), "step", AT_WRAP([&] {
        find_positions(spec, key, reinterpret_cast<const scalar_t*>(leaf::bytes(action)), values);
      }),
      AT_EXPAND(AT_ALL_TYPES), AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES), at::kBool, at::kHalf,
      at::kBFloat16);
}

Tensor Positions::tensor() const {
  Tensor result = leaf::allocate(shape, at::kLong);
  std::ranges::copy(values, result.mutable_data_ptr<int64_t>());
  return result;
}

}  // namespace tensorgrove::python
