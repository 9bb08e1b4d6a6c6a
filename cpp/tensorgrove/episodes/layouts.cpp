#include <bit>
#include <cstring>
#include <numeric>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/episodes/episodes.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/leaf/narrowing.h"
#include "tensorgrove/leaf/wide_unsigned.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"

// The padded and the jagged form of episodes.
namespace tensorgrove {
namespace {

/// Spreads the rows of flat leaves over [episodes, longest].
class Padder {
 public:
  explicit Padder(const Episodes& episodes) : bounds_(episodes.bounds()), count_(episodes.size()) {
    for (int64_t at = 0; at < count_; ++at) longest_ = std::max(longest_, length(at));
  }

  Shape batch() const { return {count_, longest_}; }

  Tensor pad(const Tensor& flat, const at::Scalar& number) {
    if (flat.is_nested()) fail(ErrorKind::Value, "a jagged entry cannot be padded in time too");
    const at::Scalar value = flat.scalar_type() == at::kBool ? at::Scalar(false) : number;
    leaf::check_holds(flat.scalar_type(), value);
    const c10::DimVector sizes = padded_sizes(flat.sizes());
    if (router_.direct(flat) && router_.can_allocate())
      return copy_episodes(flat.contiguous(), sizes, value);
    const Tensor padded = flat.new_full(sizes, value);
    const auto movable = [](const Tensor& each) {
      return c10::isBarebonesUnsignedType(each.scalar_type()) ? leaf::signed_view(each) : each;
    };
    movable(padded).flatten(0, 1).index_copy_(0, slots().to(flat.device()), movable(flat));
    return padded;
  }

  ObjectArray pad(const ObjectArray& flat) const {
    const c10::DimVector sizes = padded_sizes(flat.layout().sizes);
    if (flat.listed().empty()) return {flat.front(), sizes};
    const int64_t width = flat.layout().numel(1);
    std::vector<Object> items = flat.items();
    std::vector<Object> padded(count_ * longest_ * width);
    for (int64_t at = 0; at < count_; ++at) {
      std::move(items.begin() + (bounds_[at] * width), items.begin() + (bounds_[at + 1] * width),
                padded.begin() + (at * longest_ * width));
    }
    return {std::move(padded), sizes};
  }

 private:
  int64_t length(int64_t at) const { return bounds_[at + 1] - bounds_[at]; }

  c10::DimVector padded_sizes(c10::IntArrayRef flat) const {
    c10::DimVector sizes{count_, longest_};
    sizes.append(flat.begin() + 1, flat.end());
    return sizes;
  }

  Tensor copy_episodes(const Tensor& flat, c10::IntArrayRef sizes, const at::Scalar& value) const {
    const Tensor padded = leaf::allocate(sizes, flat.scalar_type());
    if (padded.numel() == 0) return padded;
    const bool is_zero = !value.isComplex() && std::bit_cast<uint64_t>(value.toDouble()) == 0;
    if (!is_zero) padded.fill_(value);
    const size_t row = flat.nbytes() / bounds_.back();
    for (int64_t at = 0; at < count_; ++at) {
      std::byte* out = leaf::mutable_bytes(padded) + (at * longest_ * row);
      std::memcpy(out, leaf::bytes(flat) + (bounds_[at] * row), length(at) * row);
      if (is_zero) std::memset(out + (length(at) * row), 0, (longest_ - length(at)) * row);
    }
    return padded;
  }

  /// Where each step goes in the flattened result.
  const Tensor& slots() {
    if (slots_.defined()) return slots_;
    slots_ = aten::empty({bounds_.back()}, at::kLong);
    auto* out = slots_.mutable_data_ptr<int64_t>();
    for (int64_t at = 0; at < count_; ++at)
      std::iota(out + bounds_[at], out + bounds_[at + 1], at * longest_);
    return slots_;
  }

  leaf::Router router_;
  std::span<const int64_t> bounds_;
  int64_t count_;
  int64_t longest_ = 0;
  Tensor slots_;
};

Tensor mask_of(const Tensor& lengths, int64_t longest) {
  return aten::arange(longest, at::kLong).lt(lengths.unsqueeze(1));
}

/// A container of `count` rows with the keys of `td`. A nested one loses its own batch dimensions,
/// which would lie behind the jagged one.
TensorDict with_leaves(const TensorDict& td, int64_t count,
                       c10::function_ref<Value(const Trail&, const Value&)> change,
                       const Trail& trail = {}) {
  Entries entries = entries_of("episodes", td, trail);
  for_each_entry(entries, trail, [&](const Trail& here, Value& value) {
    value = value.is_nested()
                ? with_leaves(value.node(), count, change, here)
                : leaf::naming_entry("episodes", here, [&] { return change(here, value); });
  });
  return make_node(
      {.batch = {count}, .device = td->header.device, .tag = dense_tag(td->header.tag)},
      std::move(entries));
}

/// The rows of a nested tensor end to end, and their lengths.
std::pair<Tensor, Tensor> flat_rows(const Tensor& nested) {
  if (const Tensors parts = leaf::parts_of(nested);
      parts.size() == 2 && leaf::jagged_dim(nested) == 1) {
    const Tensor offsets = parts[1].to(at::kCPU, at::kLong);
    return {parts[0].slice(0, offsets[0].item<int64_t>(), offsets[-1].item<int64_t>()),
            offsets.diff()};
  }
  const std::vector<Tensor> rows = leaf::rows_of(nested);
  const Tensor lengths = aten::empty({std::ssize(rows)}, at::kLong);
  std::ranges::transform(rows, lengths.mutable_data_ptr<int64_t>(),
                         [](const Tensor& row) { return row.size(0); });
  return {aten::cat(rows), lengths};
}

}  // namespace

TensorDict Episodes::padded(const at::Scalar& value, const Path& mask_key) const {
  const TensorDict steps = dense(checked_steps());
  if (steps.contains(mask_key))
    fail(ErrorKind::Value, "padded: the steps have an entry ", mask_key,
         ". Pass another mask_key.");
  Padder padder(*this);
  const Shape batch = padder.batch();
  const TensorDict padded =
      rebuild(steps, {.op = "padded",
                      .tensor = [&](const Tensor& flat) { return padder.pad(flat, value); },
                      .objects = [&](const ObjectArray& flat) { return padder.pad(flat); },
                      .rank = 1,
                      .batch = batch,
                      .names = steps->header.names.with_dim(0, std::nullopt)});
  const Tensor some = first_tensor(padded);
  const Tensor mask = mask_of(lengths(), batch[1].expect_int());
  return set(padded, mask_key, some.defined() ? mask.to(some.device()) : mask);
}

Episodes Episodes::from_padded(const TensorDict& padded, const Path& mask_key) {
  const Tensor given = padded.tensor(mask_key, "from_padded");
  const Tensor mask = given.dim() == 3 ? given.squeeze(2) : given;
  if (padded.dim() != 2 || mask.dim() != 2 || mask.scalar_type() != at::kBool) {
    fail(ErrorKind::Value, "from_padded needs the batch size [episodes, time] and a boolean mask ",
         "of that shape, got ", ShapeRef(padded.batch_size()), " and ",
         dtype_name(given.scalar_type()), " of shape ", given.sym_sizes());
  }
  return from_lengths(exclude(padded, mask_key)[mask], mask.sum(1));
}

TensorDict Episodes::jagged() const {
  const Padder padder(*this);
  // torch pairs the jagged dimensions of two tensors only if they have the same offsets tensor.
  Tensor shared = offsets();
  return with_leaves(checked_steps(), size(), [&](const Trail& trail, const Value& value) -> Value {
    if (value.is_non_tensor()) {
      const NonTensorNode& node = as_non_tensor(value.node());
      return node.is_stack() ? non_tensor(padder.pad(node.array()))
                             : non_tensor(node.front(), {.batch = {size()}});
    }
    const Tensor& flat = value.tensor();
    if (flat.is_nested() || leaf::is_unbatched(flat))
      fail(ErrorKind::Value, "jagged: entry ", trail, " is jagged already, or unbatched");
    shared = shared.to(flat.device());
    return leaf::jagged(flat, shared, {}, 1);
  });
}

Episodes Episodes::from_jagged(const TensorDict& jagged) {
  const std::vector<Tensor> tensors = tensors_of(jagged);
  const auto first = std::ranges::find_if(tensors, &Tensor::is_nested);
  if (jagged.dim() == 0 || first == tensors.end())
    fail(ErrorKind::Value, "from_jagged needs a batch of episodes whose tensors are nested");
  const Tensor lengths = flat_rows(*first).second;
  const auto total = lengths.sum().item<int64_t>();
  const auto flatten = [&](const Trail& trail, const Value& value) -> Value {
    if (value.is_non_tensor() && !as_non_tensor(value.node()).is_stack())
      return non_tensor(as_non_tensor(value.node()).front(), {.batch = {total}});
    if (value.is_non_tensor() && value.node().dim() > 1)
      return value.node()[mask_of(lengths, length_of("from_jagged", value.node(), 1))];
    if (value.is_tensor() && value.tensor().is_nested()) {
      if (const auto [flat, own] = flat_rows(value.tensor()); own.equal(lengths)) return flat;
    }
    fail(ErrorKind::Value, "from_jagged: entry ", trail, " does not have a value for each step");
  };
  return from_lengths(with_leaves(jagged, total, flatten), lengths);
}

}  // namespace tensorgrove
