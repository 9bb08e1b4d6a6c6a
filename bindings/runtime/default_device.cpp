#include "runtime/default_device.h"

#include <ATen/PythonTorchFunctionTLS.h>

#include "tensorgrove/leaf/devices.h"

namespace tensorgrove::python {
namespace {

PyObject* device_mode_class = nullptr;
thread_local bool is_for_container = false;

}  // namespace

void set_device_mode_class(const nb::type_object& cls) {
  device_mode_class = cls.inc_ref().ptr();
  leaf::is_device_mode = [](void* mode) noexcept {
    return nb::handle(static_cast<PyObject*>(mode)).type().is(device_mode_class);
  };
}

std::optional<at::Device> default_device() {
  if (!at::impl::torch_function_mode_enabled()) return std::nullopt;
  return as_device(torch_module().attr("get_default_device")());
}

void NumbersFor::enter() {
  has_entered_ = at::impl::torch_function_mode_enabled() && !std::exchange(is_for_container, true);
}

void NumbersFor::leave() { is_for_container = false; }

std::optional<at::Device> NumbersFor::device() {
  if (!at::impl::torch_function_mode_enabled()) return std::nullopt;
  return is_for_container ? at::Device(at::kCPU) : default_device();
}

}  // namespace tensorgrove::python
