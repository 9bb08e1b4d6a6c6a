#include "runtime/numpy_api.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <cstring>

namespace tensorgrove::python {
namespace {

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

int type_number(at::ScalarType dtype) {
  switch (dtype) {
    case at::kFloat:
      return NPY_FLOAT32;
    case at::kDouble:
      return NPY_FLOAT64;
    case at::kHalf:
      return NPY_FLOAT16;
    case at::kBool:
      return NPY_BOOL;
    case at::kChar:
      return NPY_INT8;
    case at::kShort:
      return NPY_INT16;
    case at::kInt:
      return NPY_INT32;
    case at::kLong:
      return NPY_INT64;
    case at::kByte:
      return NPY_UINT8;
    case at::kUInt16:
      return NPY_UINT16;
    case at::kUInt32:
      return NPY_UINT32;
    case at::kUInt64:
      return NPY_UINT64;
    default:
      fail(ErrorKind::Type, "a simulator's arrays cannot have the dtype ", dtype_name(dtype));
  }
}

bool has_shape(PyArrayObject* array, c10::IntArrayRef shape) {
  const int rank = PyArray_NDIM(array);
  if (std::cmp_equal(rank, shape.size()))
    return std::equal(shape.begin(), shape.end(), PyArray_DIMS(array));
  return PyArray_SIZE(array) == 1 && rank <= 1 && (shape.empty() || shape.equals({1}));
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

nb::handle numpy_module() {
  static const nb::handle module = nb::module_::import_("numpy").release();
  return module;
}

bool is_array(nb::handle object) { return PyArray_Check(object.ptr()) != 0; }

bool is_numpy_number(nb::handle object) {
  return (PyArray_IsScalar(object.ptr(), Number) && !PyArray_IsScalar(object.ptr(), Timedelta)) ||
         PyArray_IsScalar(object.ptr(), Bool);
}

bool is_numeric_array(nb::handle object) {
  return is_array(object) && PyArray_ISNUMBER(as_array(object));
}

std::optional<ArrayView> view_of_array(nb::handle object) {
  static_assert(sizeof(npy_intp) == sizeof(int64_t));
  PyArrayObject* array = as_array(object);
  if (!is_array(object) || !PyArray_ISCARRAY_RO(array)) return std::nullopt;
  return ArrayView{.data = static_cast<const std::byte*>(PyArray_DATA(array)),
                   .shape = {reinterpret_cast<const int64_t*>(PyArray_DIMS(array)),
                             static_cast<size_t>(PyArray_NDIM(array))},
                   .format = PyArray_DESCR(array)->type,
                   .item_size = static_cast<size_t>(PyArray_ITEMSIZE(array))};
}

Tensor array_to_tensor(nb::handle array) {
  PyArrayObject* raw = as_array(array);
  const bool has_odd_strides = std::any_of(
      PyArray_STRIDES(raw), PyArray_STRIDES(raw) + PyArray_NDIM(raw),
      [&](npy_intp stride) { return stride < 0 || stride % PyArray_ITEMSIZE(raw) != 0; });
  nb::object usable = nb::borrow(array);
  if (has_odd_strides || !PyArray_ISBEHAVED(raw)) {
    usable = own(
        PyArray_FROM_OTF(array.ptr(), PyArray_TYPE(raw), NPY_ARRAY_CARRAY | NPY_ARRAY_ENSURECOPY));
  }
  return as_tensor(torch_module().attr("from_numpy")(usable));
}

nb::object as_ndarray(nb::handle object) {
  return is_array(object) ? nb::borrow(object) : own(PyArray_FROM_O(object.ptr()));
}

c10::DimVector array_shape(nb::handle array) {
  return {PyArray_DIMS(as_array(array)),
          PyArray_DIMS(as_array(array)) + PyArray_NDIM(as_array(array))};
}

nb::object new_array(const std::byte* data, c10::IntArrayRef shape, at::ScalarType dtype) {
  const c10::SmallVector<npy_intp, 5> dims(shape.begin(), shape.end());
  nb::object array =
      own(PyArray_SimpleNew(static_cast<int>(dims.size()), dims.data(), type_number(dtype)));
  if (const size_t size = PyArray_NBYTES(as_array(array)); size > 0)
    std::memcpy(PyArray_DATA(as_array(array)), data, size);
  return array;
}

std::optional<std::string> read_array(nb::handle source, c10::IntArrayRef shape,
                                      at::ScalarType dtype, std::byte* out) {
  const int type = type_number(dtype);
  nb::object array = as_ndarray(is_tensor(source) ? source.attr("detach")().attr("cpu")() : source);
  if (!PyArray_ISNUMBER(as_array(array)))
    return c10::str("holds no numbers: got ", type_of(source));
  if (!has_shape(as_array(array), shape))
    return c10::str("has shape ", c10::IntArrayRef(array_shape(array)), ", not ", shape);
  if (PyArray_TYPE(as_array(array)) != type || !PyArray_ISCARRAY_RO(as_array(array))) {
    const bool may_lose = c10::isIntegralType(dtype, /*includeBool=*/true) &&
                          PyArray_CanCastSafely(PyArray_TYPE(as_array(array)), type) == 0;
    nb::object cast =
        own(PyArray_FROM_OTF(array.ptr(), type, NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST));
    if (may_lose && !nb::bool_(numpy_module().attr("array_equal")(cast, array))) {
      return c10::str("has values that do not fit ", dtype_name(dtype));
    }
    array = std::move(cast);
  }
  if (const size_t size = PyArray_NBYTES(as_array(array)); size > 0)
    std::memcpy(out, PyArray_DATA(as_array(array)), size);
  return std::nullopt;
}

}  // namespace tensorgrove::python
