#include "runtime/torch_api.h"

#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/Layout.h>
#include <torch/csrc/MemoryFormat.h>
#include <torch/csrc/Size.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/python_symnode.h>

#include "runtime/collector.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/storage/mmap.h"

namespace tensorgrove::python {
namespace {

PyTypeObject* mapped_class = nullptr;

}  // namespace

nb::handle torch_module() {
  static const nb::handle module = nb::module_::import_("torch").release();
  return module;
}

bool is_tensor(nb::handle object) {
  // Fast path: tensor classes have a metaclass, so an instance of a class without one is no tensor.
  return !PyType_CheckExact(object.type().ptr()) &&
         PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(THPVariableClass)) != 0;
}

void set_mapped_class(nb::handle cls) {
  mapped_class = reinterpret_cast<PyTypeObject*>(cls.inc_ref().ptr());
}

bool is_tensor_subclass(nb::handle tensor) {
  return !THPVariable_CheckExact(tensor.ptr()) && Py_TYPE(tensor.ptr()) != mapped_class;
}

const Tensor& as_tensor(nb::handle object) {
  if (!is_tensor(object)) fail(ErrorKind::Type, "expected a tensor, got ", type_of(object));
  return THPVariable_Unpack(object.ptr());
}

nb::object to_python(const Tensor& tensor) {
  const bool is_mapped = leaf::wrapper_of(tensor) == nullptr &&
                         storage::window_of(tensor) != nullptr && mapped_class != nullptr &&
                         !tensor.requires_grad();
  return own(is_mapped ? THPVariable_Wrap(tensor, mapped_class) : THPVariable_Wrap(tensor));
}

bool is_held_by_cpp(PyObject* wrapper) {
  const Tensor& tensor = THPVariable_Unpack(wrapper);
  return tensor.defined() && tensor.use_count() > 1;
}

bool is_dtype(nb::handle object) { return THPDtype_Check(object.ptr()); }

at::ScalarType as_dtype(nb::handle object) {
  if (!is_dtype(object))
    fail(ErrorKind::Type, "expected a torch.dtype, got ", nb::repr(object).c_str());
  return reinterpret_cast<THPDtype*>(object.ptr())->scalar_type;
}

nb::object to_python(at::ScalarType dtype) {
  return nb::borrow(reinterpret_cast<PyObject*>(torch::getTHPDtype(dtype)));
}

at::Device as_device(nb::handle object) {
  const nb::object parsed =
      THPDevice_Check(object.ptr()) ? nb::borrow(object) : torch_module().attr("device")(object);
  const at::Device device = reinterpret_cast<THPDevice*>(parsed.ptr())->device;
  if (device.is_meta() || (device.is_cpu() && !device.has_index())) return device.type();
  if (device.has_index()) return device;
  return as_tensor(torch_module().attr("empty")(0, nb::arg("device") = parsed)).device();
}

nb::object to_python(at::Device device) { return own(THPDevice_New(device)); }

at::Layout as_layout(nb::handle object) {
  if (!object.type().is(torch_module().attr("layout")))
    fail(ErrorKind::Type, "expected a torch.layout, got ", type_of(object));
  return reinterpret_cast<THPLayout*>(object.ptr())->layout;
}

nb::object to_python(at::Layout layout) {
  return nb::borrow(reinterpret_cast<PyObject*>(torch::getTHPLayout(layout)));
}

at::MemoryFormat as_memory_format(nb::handle object) {
  if (!object.type().is(torch_module().attr("memory_format")))
    fail(ErrorKind::Type, "expected a torch.memory_format, got ", type_of(object));
  return reinterpret_cast<THPMemoryFormat*>(object.ptr())->memory_format;
}

nb::object to_python(at::MemoryFormat format) {
  for (const char* name : {"contiguous_format", "channels_last", "channels_last_3d"}) {
    nb::object known = torch_module().attr(name);
    if (as_memory_format(known) == format) return known;
  }
  return torch_module().attr("preserve_format");
}

nb::object to_python(const at::Scalar& number) {
  if (number.isBoolean()) return nb::bool_(number.toBool());
  if (number.isComplex())
    return own(
        PyComplex_FromDoubles(number.toComplexDouble().real(), number.toComplexDouble().imag()));
  if (number.isFloatingPoint()) return nb::float_(number.toDouble());
  return number.isSymbolic() ? to_python(number.toSymInt()) : nb::int_(number.toLong());
}

bool is_symbolic_int(nb::handle object) { return torch::is_symint(object.ptr()); }

SymInt as_size(nb::handle object) {
  if (!PyLong_Check(object.ptr()) && is_symbolic_int(object))
    return pybind11::handle(object.ptr()).cast<SymInt>();
  const Py_ssize_t size = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (size == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  // Clamped, as slice bounds are in Python. SymInt reserves the most negative values for pointers.
  constexpr auto kLimit = static_cast<int64_t>(uint64_t{1} << 61U);
  return std::clamp<int64_t>(size, -kLimit, kLimit);
}

nb::object to_python(const SymInt& size) {
  if (const auto known = size.maybe_as_int()) return nb::int_(*known);
  return own(pybind11::cast(size).release().ptr());
}

nb::object to_python(ShapeRef shape) {
  nb::object size = own(THPSizeType.tp_alloc(&THPSizeType, std::ssize(shape)));
  for (Py_ssize_t i = 0; i < std::ssize(shape); ++i)
    PyTuple_SET_ITEM(size.ptr(), i, to_python(shape[i]).release().ptr());
  return size;
}

void raise_torch_error(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (pybind11::error_already_set& python_error) {
    python_error.restore();
  } catch (...) {
    torch::translate_exception_to_python(error);
  }
}

}  // namespace tensorgrove::python
