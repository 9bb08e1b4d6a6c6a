#include "tensorgrove/leaf/compute.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstring>

#include "tensorgrove/leaf/direct.h"

namespace tensorgrove::leaf {
namespace {

/// The shape of joined parts, seen as `outer` rows that each part contributes a run to.
struct Joined {
  c10::DimVector sizes;
  int64_t outer = 1;
};

template <class Parts, class SizesOf>
Joined joined_shape(const Parts& parts, size_t dim, Joining joining, SizesOf sizes_of) {
  Joined joined{.sizes = c10::DimVector(sizes_of(parts.front()))};
  if (joining == Joining::Stack) {
    joined.sizes.insert(joined.sizes.begin() + dim, static_cast<int64_t>(parts.size()));
  } else {
    for (const auto& part : parts.slice(1)) joined.sizes[dim] += sizes_of(part)[dim];
  }
  for (size_t at = 0; at < dim; ++at) joined.outer *= joined.sizes[at];
  return joined;
}

bool joins_directly(const Router& router, at::TensorList parts, size_t dim, Joining joining) {
  const Tensor& first = parts.front();
  if (!router.direct(first) || dim + (joining == Joining::Cat ? 1 : 0) > first.sizes().size())
    return false;
  const c10::IntArrayRef expected = first.sizes();
  return worth_copying_directly(first.nbytes()) &&
         std::ranges::all_of(parts, [&](const Tensor& part) {
           if (!router.direct(part) || part.dtype() != first.dtype() || !part.is_contiguous())
             return false;
           const c10::IntArrayRef sizes = part.sizes();
           if (sizes.size() != expected.size()) return false;
           for (size_t at = 0; at < sizes.size(); ++at) {
             if (sizes[at] != expected[at] && (joining == Joining::Stack || at != dim))
               return false;
           }
           return true;
         });
}

Tensor join_directly(at::TensorList parts, size_t dim, Joining joining) {
  const Joined joined =
      joined_shape(parts, dim, joining, [](const Tensor& part) { return part.sizes(); });
  Tensor result = allocate(joined.sizes, parts.front().scalar_type());
  if (result.numel() == 0) return result;
  const int64_t item = result.element_size();
  const int64_t row = result.numel() / joined.outer * item;
  std::byte* to = mutable_bytes(result);
  for (const Tensor& part : parts) {
    const int64_t run = (joined.outer == 1 ? part.numel() : part.numel() / joined.outer) * item;
    copy_rows(to, bytes(part),
              {.count = joined.outer, .size = run, .to_stride = row, .from_stride = run});
    to += run;
  }
  return result;
}

}  // namespace

Tensor clone(const Router& router, const Tensor& tensor) {
  const Route route = router.route(tensor);
  if (route == Route::Host) return call_host("clone", {tensor});
  if (route == Route::ATen || !tensor.is_contiguous() || !worth_copying_directly(tensor.nbytes())) {
    return tensor.clone();
  }
  Tensor result = allocate(tensor.sizes(), tensor.scalar_type());
  if (tensor.numel() > 0) std::memcpy(mutable_bytes(result), bytes(tensor), tensor.nbytes());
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
  if (device == tensor.device() && dtype == tensor.scalar_type()) return tensor;
  if (router.hosted(tensor))
    return call_host("to", {tensor, device, dtype, destination.non_blocking});
  return tensor.to(device, dtype, destination.non_blocking);
}

Tensor new_zeros(const Router& router, const Tensor& like, ShapeRef shape) {
  return router.hosted(like) ? call_host("new_zeros", {like, shape}) : like.new_zeros_symint(shape);
}

Tensor zeros(const Router& router, c10::IntArrayRef sizes, at::ScalarType dtype,
             std::optional<at::Device> device) {
  if (!router.can_allocate() || (device && !device->is_cpu())) {
    return at::zeros(sizes, at::TensorOptions(dtype).device(device));
  }
  Tensor result = allocate(sizes, dtype);
  if (result.numel() > 0) std::memset(mutable_bytes(result), 0, result.nbytes());
  return result;
}

ObjectArray copy(const ObjectArray& array) {
  if (array.is_uniform()) return {array.front(), array.layout().sizes};
  return {array.items(), array.layout().sizes};
}

ObjectArray clone(const ObjectArray& array) {
  if (array.is_uniform()) return {array.front().deep_copy(), array.layout().sizes};
  std::vector<Object> items = array.items();
  for (Object& item : items) item = item.deep_copy();
  return {std::move(items), array.layout().sizes};
}

Tensor join(const Router& router, at::TensorList parts, size_t dim, Joining joining) {
  if (joins_directly(router, parts, dim, joining)) return join_directly(parts, dim, joining);
  const auto along = static_cast<int64_t>(dim);
  if (std::ranges::any_of(parts, [&](const Tensor& part) { return router.hosted(part); })) {
    return call_host(joining == Joining::Stack ? "stack" : "cat", {parts, SymInt(along)});
  }
  return joining == Joining::Stack ? at::stack(parts, along) : at::cat(parts, along);
}

ObjectArray join(c10::ArrayRef<ObjectArray> parts, size_t dim, Joining joining) {
  const Joined joined = joined_shape(parts, dim, joining, [](const ObjectArray& part) {
    return c10::IntArrayRef(part.layout().sizes);
  });
  const Object first = parts.front().front();
  const auto repeats_first = [&](const ObjectArray& part) {
    return part.is_uniform() && part.front().equals(first);
  };
  if (joining == Joining::Cat && std::ranges::all_of(parts, repeats_first))
    return {first, joined.sizes};

  std::vector<std::vector<Object>> sources;
  sources.reserve(parts.size());
  for (const ObjectArray& part : parts) sources.push_back(part.items());
  std::vector<Object> items;
  for (int64_t row = 0; row < joined.outer; ++row) {
    for (std::vector<Object>& source : sources) {
      const auto run = static_cast<int64_t>(source.size()) / joined.outer;
      std::move(source.begin() + (row * run), source.begin() + ((row + 1) * run),
                std::back_inserter(items));
    }
  }
  return {std::move(items), joined.sizes};
}

Tensor compare(const Router& router, const Tensor& tensor, const Operand& other,
               Comparison comparison) {
  const auto* other_tensor = std::get_if<Tensor>(&other);
  const bool hosted =
      router.hosted(tensor) || (other_tensor != nullptr && router.hosted(*other_tensor));
  const bool equal = comparison == Comparison::Equal;
  return std::visit(
      [&](const auto& operand) {
        if (hosted) return call_host(equal ? "eq" : "ne", {tensor, operand});
        return equal ? tensor.eq(operand) : tensor.ne(operand);
      },
      other);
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
  if (route == Route::ATen || tensor.scalar_type() != at::kBool || !tensor.is_contiguous()) {
    return (all ? tensor.all() : tensor.any()).is_nonzero();
  }
  const std::byte* flags = bytes(tensor);
  const auto is_set = [](std::byte flag) { return flag != std::byte{0}; };
  return all ? std::all_of(flags, flags + tensor.numel(), is_set)
             : std::any_of(flags, flags + tensor.numel(), is_set);
}

Tensor holds(const Router& router, const Tensor& tensor, size_t dim, Quantifier quantifier) {
  const bool all = quantifier == Quantifier::All;
  const auto along = static_cast<int64_t>(dim);
  if (router.hosted(tensor)) return call_host(all ? "all" : "any", {tensor, SymInt(along)});
  return all ? tensor.all(along) : tensor.any(along);
}

}  // namespace tensorgrove::leaf
