#include "tensorgrove/distributed/buckets.h"

#include <ATen/ops/view_as_real_ops.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <cstring>
#include <map>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/direct.h"

namespace tensorgrove {
namespace {

int64_t width_of(at::ScalarType dtype) { return static_cast<int64_t>(c10::elementSize(dtype)); }

/// Whether the bytes of `tensor` are its elements, in their order.
bool is_flat(const Tensor& tensor) {
  return !tensor.is_sparse() && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

/// Backends find this out one message at a time, when others are already reduced.
bool can_combine(const Tensor& leaf, Combining combining) {
  if (leaf.is_sparse() && combining != Combining::Sum) return false;
  switch (leaf.scalar_type()) {
    case at::kBool:
    case at::kByte:
    case at::kChar:
    case at::kShort:
    case at::kInt:
    case at::kLong:
      return combining != Combining::ScaledSum;
    case at::kHalf:
    case at::kBFloat16:
    case at::kFloat:
    case at::kDouble:
      return combining != Combining::Bitwise;
    default:
      return leaf.is_complex() &&
             (combining == Combining::Sum || combining == Combining::ScaledSum);
  }
}

/// The dtype in which backends can combine the elements of `piece`.
at::ScalarType reducible_dtype(const std::string& op, const Piece& piece, Combining combining) {
  const Tensor& leaf = piece.value.tensor();
  const at::ScalarType dtype = leaf.scalar_type();
  if (!can_combine(leaf, combining)) {
    fail(ErrorKind::Value, op, ": entry ", piece.label, " is ", leaf.is_sparse() ? "sparse " : "",
         dtype_name(dtype), ", which cannot be reduced this way");
  }
  // Summed as bytes, flags would hold values that are neither true nor false.
  return dtype == at::kBool || dtype == at::kShort ? at::kInt : dtype;
}

/// Stretches of memory that do not meet.
class Claims {
 public:
  /// Takes the memory of the flat `tensor`, unless some of it is taken.
  bool take(const Tensor& tensor) {
    const auto begin = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
    const uintptr_t end = begin + tensor.nbytes();
    const auto next = begins_by_end_.upper_bound(begin);
    if (next != begins_by_end_.end() && next->second < end) return false;
    begins_by_end_.emplace(end, begin);
    return true;
  }

 private:
  std::map<uintptr_t, uintptr_t> begins_by_end_;
};

}  // namespace

Cargo::Cargo(std::string op, const TensorDict& td, bool is_reduction)
    : op_(std::move(op)), pieces_(pieces_of(op_.c_str(), td)) {
  if (!is_reduction) return;
  std::erase_if(pieces_, [](const Piece& piece) { return !piece.value.is_tensor(); });
  for (Piece& piece : pieces_) {
    const at::DeviceType device = piece.value.tensor().device().type();
    if (device != at::kCPU) piece.remark += c10::str(" (", device, ")");
  }
}

std::vector<Piece> Cargo::objects() const {
  std::vector<Piece> found;
  std::ranges::copy_if(pieces_, std::back_inserter(found),
                       [](const Piece& piece) { return !piece.value.is_tensor(); });
  return found;
}

std::vector<Tensor> Cargo::load(at::Device device) {
  stow_as_bytes(device);
  fill();
  return as_bytes();
}

std::vector<Tensor> Cargo::make_room(at::Device device, std::vector<TensorDict> objects) {
  arrived_objects_ = std::move(objects);
  check_writable();
  stow_as_bytes(device);
  return as_bytes();
}

std::vector<Tensor> Cargo::load_buckets(const ReductionOptions& options) {
  if (options.bucket_bytes.value_or(1) <= 0)
    fail(ErrorKind::Value, op_, ": bucket_bytes must be positive");
  if (options.gets_result) check_writable();
  const int64_t room = options.bucket_bytes.value_or(INT64_MAX);
  std::map<std::pair<at::ScalarType, at::DeviceType>, size_t> open_buckets;
  // Memory that two entries share must not be reduced in place twice.
  Claims claims;
  for (const Piece& piece : pieces_) {
    const Tensor& leaf = piece.value.tensor();
    const at::ScalarType dtype = reducible_dtype(op_, piece, options.combining);
    const int64_t bytes = leaf.numel() * width_of(dtype);
    if (bytes == 0) continue;
    if (leaf.is_sparse() || bytes >= options.bucket_bytes.value_or(kLarge)) {
      const bool may_lend = options.gets_result && is_flat(leaf) && claims.take(leaf);
      stow_alone(leaf, dtype, leaf.device(), may_lend);
      continue;
    }
    const auto [open, is_first] = open_buckets.try_emplace({dtype, leaf.device().type()});
    if (is_first || bytes > room - messages_[open->second].bytes)
      open->second = add_message(at::TensorOptions(dtype).device(leaf.device()));
    stow(leaf, dtype, open->second);
  }
  allocate();
  fill();
  std::vector<Tensor> buckets;
  for (const Message& message : messages_) {
    const Tensor& bucket = message.tensor;
    buckets.push_back(bucket.is_complex() && is_flat(bucket) ? at::_ops::view_as_real::call(bucket)
                                                             : bucket);
  }
  return buckets;
}

void Cargo::unload() const {
  const c10::NoGradGuard no_grad;
  const leaf::Router router;
  for (const Berth& berth : berths_) {
    const Message& message = messages_[berth.message];
    const Tensor& leaf = berth.leaf;
    if (message.is_leaf) {
      if (!leaf.is_inference()) leaf.unsafeGetTensorImpl()->bump_version();
    } else if (is_bytewise(router, berth)) {
      std::memcpy(leaf::written_storage_bytes(leaf) + (leaf.storage_offset() * leaf.element_size()),
                  leaf::bytes(message.tensor) + berth.offset, leaf.nbytes());
    } else {
      std::optional<c10::InferenceMode> inference;
      if (leaf.is_inference()) inference.emplace();
      leaf.copy_(place_of(berth));
    }
  }
  leaf::Writes writes(op_.c_str(), router);
  plan_objects(writes);
  writes.commit();
}

size_t Cargo::add_message(at::TensorOptions options) {
  messages_.push_back({.options = options});
  return messages_.size() - 1;
}

void Cargo::stow(const Tensor& leaf, at::ScalarType dtype, size_t message) {
  const int64_t width = width_of(dtype);
  const int64_t offset = (messages_[message].bytes + width - 1) / width * width;
  berths_.push_back({.leaf = leaf, .dtype = dtype, .message = message, .offset = offset});
  messages_[message].bytes = offset + (leaf.numel() * width);
}

void Cargo::stow_alone(const Tensor& leaf, at::ScalarType dtype, at::Device device, bool may_lend) {
  stow(leaf, dtype, add_message(at::TensorOptions(dtype).device(device)));
  Message& message = messages_.back();
  message.is_leaf =
      may_lend && is_flat(leaf) && leaf.scalar_type() == dtype && leaf.device() == device;
  // An alias, so that the transport sees no subclass.
  if (message.is_leaf) message.tensor = leaf.view(-1);
  if (leaf.is_sparse()) message.tensor = leaf.detach().to(dtype).clone();
}

void Cargo::stow_as_bytes(at::Device device) {
  std::optional<size_t> packed;
  for (const Piece& piece : pieces_) {
    const Tensor& leaf = piece.value.tensor();
    if (!leaf.defined() || leaf.numel() == 0) continue;
    if (leaf.is_sparse())
      fail(ErrorKind::Type, op_, ": entry ", piece.label, " is sparse; make it dense");
    if (leaf.numel() * leaf.element_size() >= kLarge) {
      stow_alone(leaf, leaf.scalar_type(), device, /*may_lend=*/true);
      continue;
    }
    if (!packed) packed = add_message(at::TensorOptions(at::kByte).device(device));
    stow(leaf, leaf.scalar_type(), *packed);
  }
  allocate();
}

void Cargo::check_writable() const {
  for (const Piece& piece : pieces_) {
    if (piece.value.is_tensor() && leaf::overlaps_itself(piece.value.tensor())) {
      fail(ErrorKind::Runtime, op_, ": entry ", piece.label,
           " is expanded, so several of its elements share one place. Call clone() first.");
    }
  }
  const leaf::Router router;
  leaf::Writes trial(op_.c_str(), router);
  plan_objects(trial);
}

void Cargo::plan_objects(leaf::Writes& writes) const {
  const std::vector<Piece> targets = objects();
  if (targets.size() != arrived_objects_.size())
    fail(ErrorKind::Value, op_, ": expected ", targets.size(), " non-tensor entries");
  for (size_t at = 0; at < targets.size(); ++at) {
    const Key label(targets[at].label);
    writes.add(Trail({}, label), as_non_tensor(targets[at].value.node()).array(),
               as_non_tensor(arrived_objects_[at]).array());
  }
}

void Cargo::allocate() {
  for (Message& message : messages_) {
    if (message.tensor.defined()) continue;
    const at::ScalarType dtype = message.options.dtype().toScalarType();
    const int64_t count = message.bytes / width_of(dtype);
    // Only packed bytes have gaps, which must give nothing away.
    message.tensor = dtype == at::kByte ? aten::zeros({count}, message.options)
                                        : aten::empty({count}, message.options);
  }
}

void Cargo::fill() const {
  const leaf::Router router;
  for (const Berth& berth : berths_) {
    const Message& message = messages_[berth.message];
    if (message.is_leaf || berth.leaf.is_sparse()) continue;
    if (is_bytewise(router, berth)) {
      std::memcpy(leaf::mutable_bytes(message.tensor) + berth.offset, leaf::bytes(berth.leaf),
                  berth.leaf.nbytes());
    } else {
      place_of(berth).copy_(berth.leaf);
    }
  }
}

std::vector<Tensor> Cargo::as_bytes() const {
  std::vector<Tensor> tensors;
  tensors.reserve(messages_.size());
  for (const Message& message : messages_) tensors.push_back(message.tensor.view(at::kByte));
  return tensors;
}

Tensor Cargo::place_of(const Berth& berth) const {
  const Tensor& message = messages_[berth.message].tensor;
  if (message.is_sparse()) return message;
  return message.view(at::kByte)
      .narrow(0, berth.offset, berth.leaf.numel() * width_of(berth.dtype))
      .view(berth.dtype)
      .view(berth.leaf.sizes());
}

bool Cargo::is_bytewise(const leaf::Router& router, const Berth& berth) const {
  return router.direct(berth.leaf) && router.direct(messages_[berth.message].tensor) &&
         berth.leaf.is_contiguous() && berth.leaf.scalar_type() == berth.dtype;
}

}  // namespace tensorgrove
