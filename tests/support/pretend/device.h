// A pretend accelerator, as torch's PrivateUse1 backend. It computes with the CPU's kernels, but
// has the restrictions of a GPU, and lists what would be a wait or a launch on one.

#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace pretend {

inline constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;

inline bool is_on_device(const at::Tensor& tensor) {
  return tensor.defined() && tensor.device().type() == kType;
}

/// `device`, or the current one if it has no index.
c10::Device resolved(c10::Device device);

/// Allocates on the current device. The host crashes if it reads such an address.
c10::Allocator& allocator();
/// The memory of a CPU storage as that of `device`.
c10::DataPtr as_device_memory(c10::Storage storage, c10::Device device);
/// The memory of a device's storage as the CPU's.
c10::Storage as_host_storage(const c10::Storage& storage);
/// Enlarges a device's storage, and keeps its bytes.
void grow(const c10::Storage& storage, size_t size);

/// A CPU generator with the state of a device's. The default one is the CPU's own, so that a seed
/// gives the same numbers on both.
at::Generator as_host_generator(const at::Generator& generator);

void note_launches(std::string_view what, size_t count = 1);
/// Also completes the copies of `copy_at_next_wait`.
void note_wait(std::string_view what);
void copy_at_next_wait(at::Tensor target, at::Tensor source);

}  // namespace pretend
