#pragma once

#include <vector>

#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/leaf/devices.h"

namespace tensorgrove::leaf {

/// Copies to, from and within accelerators, which are planned first and then made together.
///
/// Small copies within a device share one kernel, whatever their dtypes. Small ones between it and
/// the CPU travel packed in one buffer. The host waits once for each device, or under
/// `NonBlocking` only for what it receives. Each result has memory of its own, as if it had been
/// copied alone, but has its values only after `run`. Any other copy is made at once.
class Transfers {
 public:
  explicit Transfers(const Router& router) : router_(router) {}

  /// Like the functions of compute.h.
  Tensor clone(const Tensor& tensor) {
    return tensor.is_cpu() ? leaf::clone(router_, tensor) : clone_on_device(tensor);
  }
  Tensor to(const Tensor& tensor, const Destination& destination);
  /// Like `target.copy_(source)`. No target may overlap another, or any source.
  void copy(const Tensor& target, const Tensor& source);

  void run() {
    if (!planned_.empty()) run_planned();
  }

 private:
  /// Two dense tensors of one layout and dtype. With no source, it has begun and needs a wait.
  struct Copy {
    Tensor target, source;
    /// The accelerator, and whether the other side is the CPU.
    at::Device device;
    enum class Way : uint8_t { Within, ToDevice, ToHost } way;
    bool is_waited_for;
  };
  class Plan;

  Tensor clone_on_device(const Tensor& tensor);
  bool can_plan(const Tensor& source, at::Device device) const;
  /// A new tensor on `device`, in the layout that `Tensor::to` would give it.
  Tensor planned_copy(const Tensor& source, at::Device device, bool non_blocking);
  void add(const Tensor& target, const Tensor& source, at::Device origin, bool non_blocking);
  void run_planned();

  Router router_;
  std::vector<Copy> planned_;
};

}  // namespace tensorgrove::leaf
