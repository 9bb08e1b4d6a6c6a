#include "tensorgrove/leaf/compute.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include <algorithm>
#include <cstring>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/leaf/narrowing.h"

namespace tensorgrove::leaf {
namespace {

/// The shape of a join. `outer` is the product of the sizes before the joined dimension: each part
/// is copied as that many contiguous blocks.
struct Joined {
  c10::DimVector sizes;
  int64_t outer = 1;
};

template <class List, class SizesOf>
Joined joined_shape(const List& parts, size_t dim, Joining joining, SizesOf sizes_of) {
  Joined joined{.sizes = c10::DimVector(sizes_of(parts.front()))};
  if (joining == Joining::Stack) {
    joined.sizes.insert(joined.sizes.begin() + dim, static_cast<int64_t>(parts.size()));
  } else {
    for (const auto& part : parts.slice(1)) joined.sizes[dim] += sizes_of(part)[dim];
  }
  for (size_t at = 0; at < dim; ++at) joined.outer *= joined.sizes[at];
  return joined;
}

bool joins_directly(const Router& router, Parts parts, size_t dim, Joining joining) {
  const Tensor& first = *parts.front();
  if (!router.direct(first) || dim + (joining == Joining::Cat ? 1 : 0) > first.sizes().size())
    return false;
  const c10::IntArrayRef expected = first.sizes();
  return std::ranges::all_of(parts, [&](const Tensor* part) {
    if (!router.direct(*part) || part->dtype() != first.dtype() || !part->is_contiguous())
      return false;
    const c10::IntArrayRef sizes = part->sizes();
    if (sizes.size() != expected.size()) return false;
    for (size_t at = 0; at < sizes.size(); ++at) {
      if (sizes[at] != expected[at] && (joining == Joining::Stack || at != dim)) return false;
    }
    return true;
  });
}

void join_in_parallel(Tensor& result, Parts parts, size_t dim, Joining joining) {
  const auto list = c10::fmap(parts, [](const Tensor* part) { return *part; });
  const auto along = static_cast<int64_t>(dim);
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  if (joining == Joining::Cat) return aten::cat_out(result, list, along);
  at::_ops::stack_out::call(list, along, result);
}

/// Throws if promoting `parts` to one dtype would change an integer.
void check_promotion(const Router& router, at::TensorList parts) {
  at::ScalarType dtype = parts.front().scalar_type();
  for (const Tensor& part : parts) dtype = c10::promoteTypes(dtype, part.scalar_type());
  for (const Tensor& part : parts) check_holds(router, dtype, part);
}

}  // namespace

Tensor join_directly(const Router& router, Parts parts, size_t dim, Joining joining) {
  if (!joins_directly(router, parts, dim, joining)) return {};
  const Joined joined =
      joined_shape(parts, dim, joining, [](const Tensor* part) { return part->sizes(); });
  Tensor result = allocate(joined.sizes, parts.front()->scalar_type());
  if (result.numel() == 0) return result;
  if (!worth_copying_directly(result.nbytes() / parts.size())) {
    join_in_parallel(result, parts, dim, joining);
    return result;
  }
  const int64_t item = result.element_size();
  const int64_t row = result.numel() / joined.outer * item;
  std::byte* to = mutable_bytes(result);
  for (const Tensor* part : parts) {
    const int64_t run = (joined.outer == 1 ? part->numel() : part->numel() / joined.outer) * item;
    copy_rows(to, bytes(*part),
              {.count = joined.outer, .size = run, .to_stride = row, .from_stride = run});
    to += run;
  }
  return result;
}

Tensor clone(const Router& router, const Tensor& tensor) {
  const Route route = router.route(tensor);
  if (route == Route::Host) return call_host("clone", {tensor});
  if (route == Route::ATen || !tensor.is_contiguous()) return tensor.clone();
  Tensor result = allocate(tensor.sizes(), tensor.scalar_type());
  const size_t size = tensor.numel() * tensor.element_size();
  if (!worth_copying_directly(size)) {
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    result.copy_(tensor);
  } else if (size > 0) {
    std::memcpy(mutable_bytes(result), bytes(tensor), size);
  }
  return result;
}

Tensor contiguous(const Router& router, const Tensor& tensor) {
  return router.hosted(tensor) ? call_host("contiguous", {tensor}) : tensor.contiguous();
}

Tensor detach(const Router& router, const Tensor& tensor) {
  return router.hosted(tensor) ? call_host("detach", {tensor}) : tensor.detach();
}

Tensor to(const Router& router, const Tensor& tensor, const Destination& destination) {
  const at::Device device = destination.device.value_or(tensor.device());
  const at::ScalarType dtype = destination.dtype.value_or(tensor.scalar_type());
  if (const auto format = destination.memory_format) {
    const bool applies = tensor.dim() == (format == at::MemoryFormat::ChannelsLast3d ? 5 : 4) ||
                         (format == at::MemoryFormat::Contiguous && tensor.dim() == 5);
    Tensor moved = to(router, tensor,
                      {.device = device, .dtype = dtype, .non_blocking = destination.non_blocking});
    if (!applies || format == at::MemoryFormat::Preserve) return moved;
    return router.hosted(moved) ? call_host("contiguous", {moved}, {{"memory_format", *format}})
                                : moved.contiguous(*format);
  }
  // A container may say "cpu:1", but a tensor never does.
  const bool stays = device == tensor.device() || (device.is_cpu() && tensor.is_cpu());
  if (stays && dtype == tensor.scalar_type()) return tensor;
  // Nothing would tell the host when a copy to it has arrived.
  const bool non_blocking = !device.is_cpu() && (destination.non_blocking || NonBlocking::is_on());
  if (router.hosted(tensor)) return call_host("to", {tensor, device, dtype, non_blocking});
  return tensor.to(device, dtype, non_blocking);
}

Tensor new_zeros(const Router& router, const Tensor& like, ShapeRef shape) {
  return router.hosted(like) ? call_host("new_zeros", {like, shape}) : like.new_zeros_symint(shape);
}

Tensor zeros(const Router& router, c10::IntArrayRef sizes, at::ScalarType dtype,
             std::optional<at::Device> device) {
  if (!router.can_allocate() || (device && !device->is_cpu())) {
    return aten::zeros(sizes, at::TensorOptions(dtype).device(device));
  }
  Tensor result = allocate(sizes, dtype);
  if (result.numel() > 0) std::memset(mutable_bytes(result), 0, result.nbytes());
  return result;
}

ObjectArray copy(const ObjectArray& array) { return array.with_own_cells(); }

ObjectArray clone(const ObjectArray& array) {
  const c10::IntArrayRef sizes = array.layout().sizes;
  if (array.listed().empty()) return {array.front().deep_copy(), sizes};
  std::vector<Object> items = array.items();
  for (Object& item : items) item = item.deep_copy();
  return ObjectArray(std::move(items), sizes).listing(array.listed());
}

Tensor join(const Router& router, at::TensorList parts, size_t dim, Joining joining) {
  c10::SmallVector<const Tensor*, 16> borrowed;
  for (const Tensor& part : parts) borrowed.push_back(&part);
  if (Tensor result = join_directly(router, borrowed, dim, joining); result.defined())
    return result;
  check_promotion(router, parts);
  if (joining == Joining::Cat && dim == 0 && parts.front().is_nested()) return cat_rows(parts);
  const auto along = static_cast<int64_t>(dim);
  if (std::ranges::any_of(parts, [&](const Tensor& part) { return router.hosted(part); })) {
    return call_host(joining == Joining::Stack ? "stack" : "cat", {parts, SymInt(along)});
  }
  return joining == Joining::Stack ? aten::stack(parts, along) : aten::cat(parts, along);
}

ObjectArray join(c10::ArrayRef<ObjectArray> parts, size_t dim, Joining joining) {
  const Joined joined = joined_shape(parts, dim, joining, [](const ObjectArray& part) {
    return c10::IntArrayRef(part.layout().sizes);
  });
  if (joining == Joining::Cat && are_one_value(parts)) return {parts.front().front(), joined.sizes};
  DimSet listed;
  for (const ObjectArray& part : parts) listed = listed | part.listed();
  if (joining == Joining::Stack) listed = listed.below(dim) | listed.moved(dim, dim + 1);
  listed.add(dim);

  auto sources = c10::fmap(parts, [](const ObjectArray& part) { return part.items(); });
  std::vector<Object> items;
  for (int64_t row = 0; row < joined.outer; ++row) {
    for (std::vector<Object>& source : sources) {
      const auto run = static_cast<int64_t>(source.size()) / joined.outer;
      std::move(source.begin() + (row * run), source.begin() + ((row + 1) * run),
                std::back_inserter(items));
    }
  }
  return ObjectArray(std::move(items), joined.sizes).listing(listed);
}

bool are_one_value(c10::ArrayRef<ObjectArray> arrays) {
  const Object first = arrays.front().front();
  return std::ranges::all_of(arrays, [&](const ObjectArray& array) {
    return array.listed().empty() && array.front().equals(first);
  });
}

Tensor compare(const ObjectArray& array, const ObjectArray& other, Comparison comparison) {
  const bool wanted = comparison == Comparison::Equal;
  Tensor result = allocate(array.layout().sizes, at::kBool);
  auto* flags = result.mutable_data_ptr<bool>();
  if (array.is_uniform() && other.is_uniform()) {
    std::fill_n(flags, result.numel(), array.front().equals(other.front()) == wanted);
    return result;
  }
  const std::vector<Object> left = array.items();
  const std::vector<Object> right =
      other.is_uniform() ? std::vector(left.size(), other.front()) : other.items();
  for (size_t i = 0; i < left.size(); ++i) flags[i] = left[i].equals(right.at(i)) == wanted;
  return result;
}

bool holds(const Router& router, const Tensor& tensor, Quantifier quantifier) {
  const bool all = quantifier == Quantifier::All;
  const Route route = router.route(tensor);
  if (route == Route::Host) return call_host(all ? "all" : "any", {tensor}).is_nonzero();
  // Fetching a few flags takes the same one wait as fetching their reduction, and no kernel.
  constexpr int64_t kMostFetched = int64_t{64} * 1024;
  if (route == Route::ATen && tensor.scalar_type() == at::kBool && is_on_accelerator(tensor) &&
      router.fuses(tensor) && tensor.numel() <= kMostFetched)
    return holds(router, tensor.cpu(), quantifier);
  if (route == Route::ATen || tensor.scalar_type() != at::kBool || !tensor.is_contiguous()) {
    return (all ? tensor.all() : tensor.any()).is_nonzero();
  }
  const std::byte* flags = bytes(tensor);
  const auto is_set = [](std::byte flag) { return flag != std::byte{0}; };
  return all ? std::all_of(flags, flags + tensor.numel(), is_set)
             : std::any_of(flags, flags + tensor.numel(), is_set);
}

}  // namespace tensorgrove::leaf
