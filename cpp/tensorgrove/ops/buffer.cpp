#include "tensorgrove/ops/buffer.h"

#include <ATen/StorageUtils.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include "tensorgrove/core/lock.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/rebuild.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {
namespace {

/// Deals out places in a buffer, each aligned for every dtype.
class Cursor {
 public:
  int64_t place(const Tensor& part) {
    constexpr int64_t kAlignment = 16;
    const int64_t size = part.numel() * part.element_size();
    return std::exchange(end_, end_ + ((size + kAlignment - 1) / kAlignment * kAlignment));
  }
  int64_t end() const { return end_; }

 private:
  int64_t end_ = 0;
};

/// The plain tensors that hold the data of `td`, in the order of their places.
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

/// A tensor like `part` at `offset` in `buffer`. It is no view to autograd, so that each leaf has a
/// version and a gradient of its own.
Tensor placed(const Tensor& buffer, int64_t offset, const Tensor& part) {
  return at::empty({0}, buffer.options().dtype(part.dtype()))
      .set_(buffer.storage(), (buffer.storage_offset() + offset) / part.element_size(),
            part.sizes(), Layout::contiguous(part.sizes()).strides);
}

TensorDict lay_out(const TensorDict& td, const Tensor& buffer, std::optional<at::Device> device) {
  Cursor cursor;
  const auto on_tensor = [&](const Tensor& tensor) {
    Tensors parts = leaf::parts_of(tensor);
    for (Tensor& part : parts) {
      const int64_t offset = cursor.place(part);
      TORCH_CHECK(cursor.end() <= buffer.numel(), "the buffer of ", buffer.numel(),
                  " bytes is too small");
      part = placed(buffer, offset, part);
    }
    const Tensor made = leaf::from_parts(tensor, parts);
    return leaf::is_unbatched(tensor) ? leaf::call_host("_around", {tensor, made}) : made;
  };
  TensorDict result = lock_(rebuild(
      td, {.op = "consolidate", .tensor = on_tensor, .objects = leaf::copy, .device = device}));
  result->placement().buffer = buffer;
  return result;
}

}  // namespace

TensorDict consolidate(const TensorDict& td, const BufferOptions& options) {
  const c10::NoGradGuard no_grad;
  const std::vector<Tensor> parts = parts_of(td);
  Cursor cursor;
  const at::Device device = options.device.value_or(
      parts.empty() ? td->header.device.value_or(at::kCPU) : parts.front().device());
  for (const Tensor& part : parts) {
    if (!options.device && part.device() != device)
      fail(ErrorKind::Runtime, "consolidate: there are tensors on ", device, " and on ",
           part.device(), ". Pass a device.");
    cursor.place(part);
  }
  // Zeroed, so that the gaps between tensors give nothing away when the buffer is saved.
  const Tensor buffer =
      at::empty({cursor.end()},
                at::TensorOptions(at::kByte).device(device).pinned_memory(options.pin_memory))
          .zero_();
  cursor = {};
  for (const Tensor& part : parts)
    placed(buffer, cursor.place(part), part).copy_(part, options.non_blocking);
  return lay_out(td, buffer, options.device);
}

bool is_consolidated(const TensorDict& td) {
  const Tensor buffer = td->placement().buffer;
  if (!buffer.defined()) return false;
  Cursor cursor;
  return std::ranges::all_of(parts_of(td), [&](const Tensor& part) {
    const int64_t offset = buffer.storage_offset() + cursor.place(part);
    return part.is_alias_of(buffer) && part.is_contiguous() &&
           part.storage_offset() * part.element_size() == offset;
  });
}

TensorDict move_consolidated(const TensorDict& td, const leaf::Destination& destination) {
  const Tensor buffer = td->placement().buffer;
  return lay_out(td, leaf::to(leaf::Router(), buffer, destination), destination.device);
}

TensorDict without_data(const TensorDict& td) {
  const leaf::Router router;
  const auto on_tensor = [&](const Tensor& tensor) {
    return router.hosted(tensor) ? leaf::clone(router, tensor)
                                 : tensor.new_zeros({}).expand(tensor.sizes());
  };
  return rebuild(td, {.op = "consolidate", .tensor = on_tensor, .objects = leaf::copy});
}

TensorDict view_buffer(const TensorDict& outline, const Tensor& buffer) {
  if (buffer.scalar_type() != at::kByte || buffer.dim() != 1 || !buffer.is_contiguous() ||
      buffer.storage_offset() != 0)
    fail(ErrorKind::Value,
         "the buffer of a consolidated tensordict must be a whole storage of bytes");
  return lay_out(outline, buffer, std::nullopt);
}

TensorDict share_memory_(const TensorDict& td, c10::function_ref<void(const Tensor&)> share) {
  if (td->header.device && td->header.device->is_cuda()) return td;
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
