#pragma once

#include "tensorgrove/core/index.h"

/// Accelerators. The host queues their work, and loses time whenever it has to wait for a result.
namespace tensorgrove {

/// While one lives, this thread does not wait for copies to an accelerator. Pinned memory that they
/// read must then be left alone until they are done. Copies to the CPU are always waited for.
class NonBlocking {
 public:
  explicit NonBlocking(bool is_wanted = true) : turns_on_(is_wanted && !is_on()) {
    if (turns_on_) set(true);
  }
  NonBlocking(const NonBlocking&) = delete;
  NonBlocking& operator=(const NonBlocking&) = delete;
  ~NonBlocking() {
    if (turns_on_) set(false);
  }

  static bool is_on();

 private:
  static void set(bool is_on);

  bool turns_on_;
};

/// Whether copies and arithmetic are fused on it: CUDA, ROCm, or a backend that extends torch.
inline bool is_accelerator(at::Device device) {
  return device.is_cuda() || device.is_privateuseone();
}

inline bool is_on_accelerator(const Tensor& tensor) {
  return tensor.defined() && !tensor.is_cpu() && is_accelerator(tensor.device());
}

namespace leaf {

/// `tensor` on `device`, for a small constant or an index. From the CPU that takes no wait.
Tensor upload(const Tensor& tensor, at::Device device);

/// Whether a function mode of the host only sets the default device, and so changes no operation on
/// a tensor that exists. Null in a plain C++ program.
extern bool (*is_device_mode)(void* mode) noexcept;

}  // namespace leaf
}  // namespace tensorgrove
