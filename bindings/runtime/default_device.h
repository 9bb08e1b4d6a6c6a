#pragma once

#include "runtime/torch_api.h"

namespace tensorgrove::python {

/// Tells the core the class of the mode behind `torch.set_default_device`.
void set_device_mode_class(const nb::type_object& cls);

/// torch's default device, if one is set.
std::optional<at::Device> default_device();

/// While one lives, numbers are converted for a container with that device, if it has one. They are
/// then made on the CPU, to travel with the other entries, and not on the default device.
class NumbersFor {
 public:
  explicit NumbersFor(const std::optional<at::Device>& device) {
    if (device) enter();
  }
  NumbersFor(const NumbersFor&) = delete;
  NumbersFor& operator=(const NumbersFor&) = delete;
  ~NumbersFor() {
    if (has_entered_) leave();
  }

  /// Where to make a tensor of numbers. Nothing if no default device is set.
  static std::optional<at::Device> device();

 private:
  void enter();
  static void leave();

  bool has_entered_ = false;
};

}  // namespace tensorgrove::python
