#include "tensorgrove/leaf/transfers.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_foreach_copy_ops.h>
#include <ATen/ops/empty_strided_ops.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "tensorgrove/core/aten.h"

namespace tensorgrove::leaf {
namespace {

/// Up to these sizes, starting a copy costs more than moving its bytes once more.
constexpr size_t kLargestPacked = size_t{64} << 10U;
constexpr size_t kLargestFused = size_t{1} << 20U;
/// torch never frees pinned memory, so a pack has a limit.
constexpr size_t kLargestPack = size_t{16} << 20U;
constexpr size_t kWidestElement = sizeof(int64_t);

c10::DispatchKeySet backend_of(at::Device device) {
  return c10::DispatchKeySet(c10::computeDispatchKey(at::kByte, at::kStrided, device));
}

/// Whether the tensor's bytes are its values.
bool is_memory(const Tensor& tensor) {
  return tensor.key_set() - c10::autograd_dispatch_keyset_with_ADInplaceOrView -
                 c10::autocast_dispatch_keyset ==
             backend_of(tensor.device()) &&
         tensor.has_storage() && tensor.storage().nbytes() > 0 && tensor.numel() > 0;
}

/// Whether a mode, a tracer or vmap must see each copy.
bool is_intercepted() {
  return !c10::default_included_set.isSupersetOf(c10::impl::tls_local_dispatch_key_set().included_);
}

bool is_tracked(const Tensor& tensor) {
  return (tensor.requires_grad() && c10::GradMode::is_enabled()) || tensor._fw_grad(0).defined();
}

/// A stretch of a storage.
struct Bytes {
  /// Those of a dense tensor.
  explicit Bytes(const Tensor& tensor)
      : storage(tensor.storage()),
        offset(tensor.storage_offset() * tensor.element_size()),
        size(tensor.nbytes()) {}
  Bytes(const Tensor& buffer, size_t offset, size_t size)
      : storage(buffer.storage()), offset(offset), size(size) {}

  Tensor as(at::ScalarType dtype) const {
    const size_t width = c10::elementSize(dtype);
    Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
        c10::Storage(storage), backend_of(storage.device()), c10::scalarTypeToTypeMeta(dtype));
    tensor.unsafeGetTensorImpl()->set_sizes_contiguous(static_cast<int64_t>(size / width));
    tensor.unsafeGetTensorImpl()->set_storage_offset(static_cast<int64_t>(offset / width));
    return tensor;
  }

  c10::Storage storage;
  size_t offset, size;
};

/// Pairs of a target and a source.
using Moves = std::vector<std::pair<Bytes, Bytes>>;

/// One kernel needs one dtype, so all are copied as the widest integers that divide them.
void copy_fused(const Moves& moves) {
  if (moves.empty()) return;
  size_t bits = kWidestElement;
  for (const auto& [target, source] : moves) {
    for (const Bytes* side : {&target, &source})
      bits |= reinterpret_cast<uintptr_t>(side->storage.data()) | side->offset | side->size;
  }
  const at::ScalarType dtype =
      std::array{at::kByte, at::kShort, at::kInt, at::kLong}.at(std::countr_zero(bits));
  std::vector<Tensor> targets;
  std::vector<Tensor> sources;
  for (const auto& [target, source] : moves) {
    targets.push_back(target.as(dtype));
    sources.push_back(source.as(dtype));
  }
  at::_ops::_foreach_copy_::call(targets, sources, /*non_blocking=*/false);
}

void copy_on_host(const Moves& moves) {
  for (const auto& [target, source] : moves) {
    std::memcpy(static_cast<std::byte*>(target.storage.mutable_data()) + target.offset,
                static_cast<const std::byte*>(source.storage.data()) + source.offset, source.size);
  }
}

void start(const Bytes& target, const Bytes& source, bool waits) {
  target.as(at::kByte).copy_(source.as(at::kByte), !waits);
}

}  // namespace

/// The copies of one accelerator.
class Transfers::Plan {
 public:
  Plan(at::Device device, c10::ArrayRef<Copy> copies) : device_(device) {
    for (const Copy& copy : copies) {
      if (copy.device != device) continue;
      if (copy.way == Copy::Way::Within) {
        (copy.source.nbytes() <= kLargestFused ? before_ : alone_)
            .emplace_back(Bytes(copy.target), Bytes(copy.source));
        continue;
      }
      needs_wait_ = needs_wait_ || copy.is_waited_for;
      if (!copy.source.defined()) continue;
      // Pinned memory may still be the target of a queued copy, or be read anew by a CUDA graph.
      const bool is_upload = copy.way == Copy::Way::ToDevice;
      const bool is_small =
          copy.source.nbytes() <= kLargestPacked && !(is_upload && copy.source.is_pinned());
      (!is_small   ? crossing_
       : is_upload ? uploads_
                   : downloads_)
          .emplace_back(Bytes(copy.target), Bytes(copy.source));
    }
  }

  void run() {
    Moves on_host_before;
    Moves on_host_after;
    pack(uploads_, on_host_before, after_);
    pack(downloads_, before_, on_host_after);
    copy_on_host(on_host_before);
    copy_fused(before_);
    for (const auto& [target, source] : alone_) start(target, source, /*waits=*/false);
    // A blocking copy waits for all that was queued before it.
    const bool last_waits = needs_wait_ && after_.empty() && !crossing_.empty();
    for (const auto& move : crossing_)
      start(move.first, move.second, last_waits && &move == &crossing_.back());
    copy_fused(after_);
    if (needs_wait_ && !last_waits)
      c10::impl::VirtualGuardImpl(device_.type()).getStream(device_).synchronize();
    copy_on_host(on_host_after);
  }

 private:
  /// Plans `moves` as those into a buffer, one copy of that to the other side, and those out of it.
  void pack(const Moves& moves, Moves& gathering, Moves& scattering) {
    std::vector<size_t> starts{0};
    for (size_t at = 0; at < moves.size() && moves.size() > 1 && starts.back() < kLargestPack; ++at)
      starts.push_back(starts.back() +
                       ((moves[at].second.size + kWidestElement - 1) & ~(kWidestElement - 1)));
    const size_t count = starts.size() - 1;
    crossing_.insert(crossing_.end(), moves.begin() + static_cast<ptrdiff_t>(count), moves.end());
    if (count == 0) return;
    const auto buffer_beside = [size = static_cast<int64_t>(starts.back())](const Bytes& bytes) {
      const at::Device device = bytes.storage.device();
      return aten::empty(
          size, at::TensorOptions(at::kByte).device(device).pinned_memory(device.is_cpu()));
    };
    const Tensor received = buffer_beside(moves.front().first);
    const Tensor sent = buffer_beside(moves.front().second);
    crossing_.emplace_back(Bytes(received), Bytes(sent));
    for (size_t at = 0; at < count; ++at) {
      const auto& [target, source] = moves[at];
      gathering.emplace_back(Bytes(sent, starts[at], source.size), source);
      scattering.emplace_back(target, Bytes(received, starts[at], source.size));
    }
  }

  at::Device device_;
  /// Small copies from and to the CPU.
  Moves uploads_, downloads_;
  /// Copies on the device: the fused ones before and after all that cross, and the large ones.
  Moves before_, after_, alone_;
  /// Copies between the CPU and the device, as they are made.
  Moves crossing_;
  bool needs_wait_ = false;
};

bool Transfers::can_plan(const Tensor& source, at::Device device) const {
  const at::Device origin = source.device();
  const bool suits = origin.is_cpu()
                         ? is_accelerator(device)
                         : is_accelerator(origin) && (device.is_cpu() || device == origin);
  return suits && is_memory(source) && !router_.hosted(source) && !is_intercepted();
}

void Transfers::add(const Tensor& target, const Tensor& source, at::Device origin,
                    bool non_blocking) {
  using Way = Copy::Way;
  planned_.push_back({.target = target,
                      .source = source,
                      .device = origin.is_cpu() ? target.device() : origin,
                      .way = origin.is_cpu()   ? Way::ToDevice
                             : target.is_cpu() ? Way::ToHost
                                               : Way::Within,
                      .is_waited_for = target.is_cpu() || !(non_blocking || NonBlocking::is_on())});
}

Tensor Transfers::planned_copy(const Tensor& source, at::Device device, bool non_blocking) {
  const Tensor dense = source.is_non_overlapping_and_dense() ? source : source.clone();
  const bool begins = is_tracked(source);
  Tensor result = begins
                      ? dense.to(device, dense.scalar_type(), /*non_blocking=*/true)
                      : aten::make<at::_ops::empty_strided>(dense.options().device(device),
                                                            dense.sym_sizes(), dense.sym_strides());
  add(result, begins ? Tensor() : dense, source.device(), non_blocking);
  return result;
}

Tensor Transfers::clone_on_device(const Tensor& tensor) {
  return can_plan(tensor, tensor.device()) && !is_tracked(tensor) &&
                 tensor.is_non_overlapping_and_dense()
             ? planned_copy(tensor, tensor.device(), /*non_blocking=*/true)
             : leaf::clone(router_, tensor);
}

Tensor Transfers::to(const Tensor& tensor, const Destination& destination) {
  const std::optional<at::Device>& device = destination.device;
  if (!device || device->is_cpu() == tensor.is_cpu() || !can_plan(tensor, *device))
    return leaf::to(router_, tensor, destination);
  return planned_copy(
      leaf::to(router_, tensor,
               {.dtype = destination.dtype, .memory_format = destination.memory_format}),
      *device, destination.non_blocking);
}

void Transfers::copy(const Tensor& target, const Tensor& source) {
  const auto has_same_layout = [&] {
    for (int64_t dim = 0; dim < target.dim(); ++dim) {
      if (target.size(dim) > 1 && target.stride(dim) != source.stride(dim)) return false;
    }
    return target.is_non_overlapping_and_dense();
  };
  if (can_plan(source, target.device()) && can_plan(target, source.device()) &&
      !is_tracked(target) && !is_tracked(source) && target.dtype() == source.dtype() &&
      target.sizes() == source.sizes() && has_same_layout()) {
    target.unsafeGetTensorImpl()->bump_version();
    add(target, source, source.device(), /*non_blocking=*/false);
  } else {
    target.copy_(source, !target.is_cpu() && NonBlocking::is_on());
  }
}

void Transfers::run_planned() {
  std::vector<Copy> copies = std::exchange(planned_, {});
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  while (!copies.empty()) {
    const at::Device device = copies.front().device;
    Plan(device, copies).run();
    std::erase_if(copies, [&](const Copy& copy) { return copy.device == device; });
  }
}

}  // namespace tensorgrove::leaf
