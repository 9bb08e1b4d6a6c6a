#include "tensorgrove/leaf/devices.h"

namespace tensorgrove {
namespace {

thread_local bool is_non_blocking = false;

}  // namespace

bool NonBlocking::is_on() { return is_non_blocking; }

void NonBlocking::set(bool is_on) { is_non_blocking = is_on; }

namespace leaf {

bool (*is_device_mode)(void* mode) noexcept = nullptr;

Tensor upload(const Tensor& tensor, at::Device device) {
  if (tensor.device() == device) return tensor;
  // The driver reads ordinary memory before it returns, but pinned memory only later.
  return tensor.to(device, tensor.scalar_type(),
                   tensor.is_cpu() && is_accelerator(device) && !tensor.is_pinned());
}

}  // namespace leaf
}  // namespace tensorgrove
