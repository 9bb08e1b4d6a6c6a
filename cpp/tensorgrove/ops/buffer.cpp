#include "tensorgrove/ops/buffer.h"

#include <ATen/StorageUtils.h>
#include <c10/core/GradMode.h>

#include <cstring>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/leaf/memory.h"
#include "tensorgrove/leaf/transfers.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {
namespace {

/// The plain tensors that hold the data of `td`, in the order that they have in the buffer.
std::vector<Tensor> parts_of(const TensorDict& td) {
  std::vector<Tensor> parts;
  for_each_stored(td, [&](const Trail& trail, const Value& value) {
    if (!value.is_tensor()) return;
    for (const Tensor& part : leaf::parts_of(value.tensor())) {
      if (part.is_nested() || part.layout() != at::kStrided || part.is_quantized())
        fail(ErrorKind::Runtime, "consolidate: entry ", trail, " is neither strided nor jagged");
      parts.push_back(part);
    }
  });
  return parts;
}

BufferPlan plan_parts(c10::ArrayRef<Tensor> parts) {
  constexpr int64_t kAlignment = 16;  // enough for every dtype
  BufferPlan plan;
  plan.offsets.reserve(parts.size());
  for (const Tensor& part : parts) {
    plan.offsets.push_back(plan.size);
    plan.size += ((part.numel() * part.element_size()) + kAlignment - 1) / kAlignment * kAlignment;
  }
  return plan;
}

/// A tensor like `part` at `offset` in `buffer`. Autograd does not see it as a view, so that each
/// leaf has its own version counter and gradient.
Tensor tensor_in_buffer(const leaf::Router& router, const Tensor& buffer, int64_t offset,
                        const Tensor& part) {
  const int64_t width = part.element_size();
  if (offset < 0 || offset % width != 0 || part.numel() * width > buffer.numel() - offset)
    fail(ErrorKind::Value, "a buffer of ", buffer.numel(), " bytes has no tensor of shape ",
         part.sizes(), " at ", offset);
  if (router.direct(buffer))
    return leaf::over(buffer.storage(), offset / width, part.sizes(), part.scalar_type());
  return aten::empty({0}, buffer.options().dtype(part.dtype()))
      .set_(buffer.storage(), offset / width, part.sizes(),
            Layout::contiguous(part.sizes()).strides);
}

using OnObjects = c10::function_ref<ObjectArray(const ObjectArray&)>;

/// `td` with each plain tensor that holds its data replaced by `function` of it.
TensorDict map_parts(const TensorDict& td, c10::function_ref<Tensor(const Tensor&)> function,
                     OnObjects objects, std::optional<at::Device> device) {
  const auto on_tensor = [&](const Tensor& tensor) {
    Tensors parts = leaf::parts_of(tensor);
    for (Tensor& part : parts) part = function(part);
    const Tensor made = leaf::from_parts(tensor, parts);
    return leaf::is_unbatched(tensor) ? leaf::call_host("_around", {tensor, made}) : made;
  };
  return rebuild(td,
                 {.op = "consolidate", .tensor = on_tensor, .objects = objects, .device = device});
}

TensorDict lay_out(const TensorDict& td, const Tensor& buffer, c10::IntArrayRef offsets,
                   OnObjects objects, std::optional<at::Device> device) {
  const leaf::Router router;
  size_t next = 0;
  const auto place = [&](const Tensor& part) {
    return tensor_in_buffer(router, buffer, offsets.at(next++), part);
  };
  TensorDict result = lock_(map_parts(td, place, objects, device));
  result->placement().buffer = buffer;
  return result;
}

}  // namespace

TensorDict with_own_objects(const TensorDict& td) {
  const auto same = [](const Tensor& tensor) { return tensor; };
  return rebuild(td, {.op = "consolidate", .tensor = same, .objects = leaf::copy});
}

BufferPlan plan_buffer(const TensorDict& td) { return plan_parts(parts_of(td)); }

TensorDict consolidate(const TensorDict& td, const BufferOptions& options) {
  if (td->is_store()) return consolidate(loaded(td), options);
  const std::vector<Tensor> parts = parts_of(td);
  const at::Device device = options.device.value_or(
      parts.empty() ? td->header.device.value_or(at::kCPU) : parts.front().device());
  for (const Tensor& part : parts) {
    if (!options.device && part.device() != device)
      fail(ErrorKind::Runtime, "consolidate: there are tensors on ", device, " and on ",
           part.device(), ". Pass a device.");
  }
  const BufferPlan plan = plan_parts(parts);
  const Tensor buffer = aten::empty(
      {plan.size}, at::TensorOptions(at::kByte).device(device).pinned_memory(options.pin_memory));
  const c10::NoGradGuard no_grad;
  const leaf::Router router;
  // Gaps between tensors are zeroed, so that saving the buffer leaks no uninitialised memory.
  const bool is_direct = router.direct(buffer);
  if (is_direct)
    leaf::prefer_huge_pages(leaf::mutable_bytes(buffer), plan.size);
  else
    buffer.zero_();
  const NonBlocking non_blocking(options.non_blocking);
  leaf::Transfers transfers(router);
  for (size_t at = 0; at < parts.size(); ++at) {
    const Tensor& part = parts[at];
    const int64_t size = part.numel() * part.element_size();
    const int64_t end = at + 1 < parts.size() ? plan.offsets[at + 1] : plan.size;
    if (is_direct && size > 0) {
      std::byte* start = leaf::mutable_bytes(buffer) + plan.offsets[at];
      std::memset(start + size, 0, end - plan.offsets[at] - size);
      if (router.direct(part) && part.is_contiguous() && leaf::worth_copying_directly(size)) {
        std::memcpy(start, leaf::bytes(part), size);
        continue;
      }
    }
    transfers.copy(tensor_in_buffer(router, buffer, plan.offsets[at], part), part);
  }
  transfers.run();
  return lay_out(td, buffer, plan.offsets, leaf::copy, options.device);
}

bool is_consolidated(const TensorDict& td) {
  const Tensor buffer = td->placement().buffer;
  bool holds_all = buffer.defined();
  if (!holds_all) return false;
  for_each_stored(td, [&](const Trail&, const Value& value) {
    for (const Tensor& part : value.is_tensor() ? leaf::parts_of(value.tensor()) : Tensors()) {
      holds_all = holds_all && part.has_storage() && !part.is_nested() &&
                  part.is_alias_of(buffer) && part.is_contiguous() && !part.is_conj() &&
                  !part.is_neg();
    }
  });
  return holds_all;
}

std::vector<int64_t> offsets_in_buffer(const TensorDict& td) {
  return c10::fmap(parts_of(td),
                   [](const Tensor& part) { return part.storage_offset() * part.element_size(); });
}

TensorDict move_consolidated(const TensorDict& td, const leaf::Destination& destination) {
  const Tensor buffer = td->placement().buffer;
  return lay_out(td, leaf::to(leaf::Router(), buffer, destination), offsets_in_buffer(td),
                 leaf::copy, destination.device);
}

TensorDict without_data(const TensorDict& td) {
  const leaf::Router router;
  const auto on_tensor = [&](const Tensor& tensor) {
    return router.hosted(tensor) ? leaf::clone(router, tensor)
                                 : tensor.new_zeros({}).expand(tensor.sizes());
  };
  return rebuild(td, {.op = "consolidate", .tensor = on_tensor});
}

TensorDict hollowed(const TensorDict& td) {
  const auto hollow = [](const Tensor& part) {
    return aten::zeros({}, part.scalar_type()).expand(part.sizes());
  };
  return map_parts(td, hollow, leaf::copy, std::nullopt);
}

TensorDict view_buffer(const TensorDict& outline, const Tensor& buffer, c10::IntArrayRef offsets) {
  if (buffer.scalar_type() != at::kByte || buffer.dim() != 1 || !buffer.is_contiguous() ||
      buffer.storage_offset() != 0)
    fail(ErrorKind::Value,
         "the buffer of a consolidated tensordict must be a whole storage of bytes");
  const bool has_device = outline->header.device.has_value();
  return lay_out(outline, buffer, offsets, /*objects=*/{},
                 has_device ? std::optional(buffer.device()) : std::nullopt);
}

TensorDict share_memory_(const TensorDict& td, c10::function_ref<void(const Tensor&)> share) {
  if (td->header.device && td->header.device->is_cuda()) return td;
  check_in_memory("share_memory_", td);
  for (const Tensor& tensor : tensors_of(td)) {
    for (const Tensor& part : leaf::parts_of(tensor)) {
      if (part.is_cpu()) share(part);
    }
  }
  return lock_as_shared(td);
}

TensorDict share_memory_(const TensorDict& td) {
  return share_memory_(td, [](Tensor tensor) { at::share_memory_(tensor); });
}

bool is_shared(const TensorDict& td) {
  if (td->placement().is_shared || (td->header.device && td->header.device->is_cuda())) return true;
  if (!td->is_lazy()) return false;
  const Lazy lazy(td);
  return lazy.size() > 0 && std::ranges::all_of(lazy.members(), is_shared);
}

}  // namespace tensorgrove
