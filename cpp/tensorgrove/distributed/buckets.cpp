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

/// Checked ahead, since a backend would fail only after it had reduced earlier messages in place.
bool can_reduce(const Tensor& leaf, std::string_view reduction) {
  const at::ScalarType dtype = leaf.scalar_type();
  const bool scales = reduction == "AVG" || reduction == "PREMUL_SUM";
  if (leaf.is_sparse() && reduction != "SUM") return false;
  if (leaf.is_complex()) return reduction == "SUM" || scales;
  if (c10::isIntegralType(dtype, /*includeBool=*/true))
    return !scales && !c10::isBarebonesUnsignedType(dtype);
  const bool is_bitwise = reduction == "BAND" || reduction == "BOR" || reduction == "BXOR";
  return !is_bitwise && leaf.is_floating_point() && leaf.element_size() > 1;
}

/// The dtype in which backends can reduce the elements of `item`.
at::ScalarType reducible_dtype(const std::string& op, const ManifestItem& item,
                               std::string_view reduction) {
  const Tensor& leaf = item.value.tensor();
  const at::ScalarType dtype = leaf.scalar_type();
  if (!can_reduce(leaf, reduction)) {
    fail(ErrorKind::Value, op, ": entry ", item.label, " is ", leaf.is_sparse() ? "sparse " : "",
         dtype_name(dtype), ", which cannot be reduced this way");
  }
  // Summed as bytes, flags would hold values that are neither true nor false.
  return dtype == at::kBool || dtype == at::kShort ? at::kInt : dtype;
}

/// A set of disjoint address ranges.
class AddressRanges {
 public:
  /// Adds the memory of the flat `tensor`. Returns false if it overlaps a range in the set.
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

Buckets::Buckets(std::string op, const TensorDict& td, bool is_reduction)
    : op_(std::move(op)), items_(manifest_items(op_.c_str(), td)) {
  if (!is_reduction) return;
  std::erase_if(items_, [](const ManifestItem& item) { return !item.value.is_tensor(); });
  for (ManifestItem& item : items_) {
    const at::DeviceType device = item.value.tensor().device().type();
    if (device != at::kCPU) item.detail += c10::str(" (", device, ")");
  }
}

std::vector<ManifestItem> Buckets::objects() const {
  std::vector<ManifestItem> found;
  std::ranges::copy_if(items_, std::back_inserter(found),
                       [](const ManifestItem& item) { return !item.value.is_tensor(); });
  return found;
}

std::vector<Tensor> Buckets::pack(at::Device device) {
  std::vector<Tensor> bytes = lay_out_as_bytes(device);
  fill();
  return bytes;
}

std::vector<Tensor> Buckets::allocate(at::Device device, std::vector<TensorDict> objects) {
  received_objects_ = std::move(objects);
  check_writable();
  return lay_out_as_bytes(device);
}

std::vector<Tensor> Buckets::pack_for_reduction(const ReductionOptions& options) {
  if (options.bucket_bytes.value_or(1) <= 0)
    fail(ErrorKind::Value, op_, ": bucket_bytes must be positive");
  if (options.gets_result) check_writable();
  const int64_t room = options.bucket_bytes.value_or(INT64_MAX);
  std::map<std::pair<at::ScalarType, at::DeviceType>, size_t> open_buckets;
  // Memory that two entries share must not be reduced in place twice.
  AddressRanges in_place;
  for (const ManifestItem& item : items_) {
    const Tensor& leaf = item.value.tensor();
    const at::ScalarType dtype = reducible_dtype(op_, item, options.reduction);
    const int64_t bytes = leaf.numel() * width_of(dtype);
    if (bytes == 0) continue;
    if (leaf.is_sparse() || bytes >= options.bucket_bytes.value_or(kLarge)) {
      const bool zero_copy = options.gets_result && is_flat(leaf) && in_place.take(leaf);
      add_alone(leaf, dtype, leaf.device(), zero_copy);
      continue;
    }
    const auto [open, is_first] = open_buckets.try_emplace({dtype, leaf.device().type()});
    if (is_first || bytes > room - messages_[open->second].bytes)
      open->second = add_message(at::TensorOptions(dtype).device(leaf.device()));
    add(leaf, dtype, open->second);
  }
  allocate_messages();
  fill();
  std::vector<Tensor> buckets;
  for (const Message& message : messages_) {
    const Tensor& bucket = message.tensor;
    buckets.push_back(bucket.is_complex() && is_flat(bucket) ? at::_ops::view_as_real::call(bucket)
                                                             : bucket);
  }
  return buckets;
}

void Buckets::unpack() const {
  const c10::NoGradGuard no_grad;
  const leaf::Router router;
  for (const Entry& entry : entries_) {
    const Message& message = messages_[entry.message];
    const Tensor& leaf = entry.leaf;
    if (message.is_leaf) {
      if (!leaf.is_inference()) leaf.unsafeGetTensorImpl()->bump_version();
    } else if (is_bytewise(router, entry)) {
      std::memcpy(leaf::written_storage_bytes(leaf) + (leaf.storage_offset() * leaf.element_size()),
                  leaf::bytes(message.tensor) + entry.offset, leaf.nbytes());
    } else {
      std::optional<c10::InferenceMode> inference;
      if (leaf.is_inference()) inference.emplace();
      leaf.copy_(view_of(entry));
    }
  }
  leaf::Writes writes(op_.c_str(), router);
  plan_objects(writes);
  writes.commit();
}

size_t Buckets::add_message(at::TensorOptions options) {
  messages_.push_back({.options = options});
  return messages_.size() - 1;
}

void Buckets::add(const Tensor& leaf, at::ScalarType dtype, size_t message) {
  const int64_t width = width_of(dtype);
  const int64_t offset = (messages_[message].bytes + width - 1) / width * width;
  entries_.push_back({.leaf = leaf, .dtype = dtype, .message = message, .offset = offset});
  messages_[message].bytes = offset + (leaf.numel() * width);
}

void Buckets::add_alone(const Tensor& leaf, at::ScalarType dtype, at::Device device,
                        bool zero_copy) {
  add(leaf, dtype, add_message(at::TensorOptions(dtype).device(device)));
  Message& message = messages_.back();
  message.is_leaf =
      zero_copy && is_flat(leaf) && leaf.scalar_type() == dtype && leaf.device() == device;
  // An alias, so that the transport sees no subclass.
  if (message.is_leaf) message.tensor = leaf.view(-1);
  if (leaf.is_sparse()) message.tensor = leaf.detach().to(dtype).clone();
}

std::vector<Tensor> Buckets::lay_out_as_bytes(at::Device device) {
  std::optional<size_t> packed;
  for (const ManifestItem& item : items_) {
    const Tensor& leaf = item.value.tensor();
    if (!leaf.defined() || leaf.numel() == 0) continue;
    if (leaf.is_sparse())
      fail(ErrorKind::Type, op_, ": entry ", item.label, " is sparse; make it dense");
    if (leaf.numel() * leaf.element_size() >= kLarge) {
      add_alone(leaf, leaf.scalar_type(), device, /*zero_copy=*/true);
      continue;
    }
    if (!packed) packed = add_message(at::TensorOptions(at::kByte).device(device));
    add(leaf, leaf.scalar_type(), *packed);
  }
  allocate_messages();
  std::vector<Tensor> bytes;
  bytes.reserve(messages_.size());
  for (const Message& message : messages_) bytes.push_back(message.tensor.view(at::kByte));
  return bytes;
}

void Buckets::check_writable() const {
  for (const ManifestItem& item : items_) {
    if (item.value.is_tensor() && leaf::overlaps_itself(item.value.tensor())) {
      fail(ErrorKind::Runtime, op_, ": entry ", item.label,
           " is expanded, so several of its elements share one place. Call clone() first.");
    }
  }
  const leaf::Router router;
  leaf::Writes trial(op_.c_str(), router);
  plan_objects(trial);
}

void Buckets::plan_objects(leaf::Writes& writes) const {
  const std::vector<ManifestItem> targets = objects();
  if (targets.size() != received_objects_.size())
    fail(ErrorKind::Value, op_, ": expected ", targets.size(), " non-tensor entries");
  for (size_t at = 0; at < targets.size(); ++at) {
    const Key label(targets[at].label);
    writes.add(Trail({}, label), as_non_tensor(targets[at].value.node()).array(),
               as_non_tensor(received_objects_[at]).array());
  }
}

void Buckets::allocate_messages() {
  for (Message& message : messages_) {
    if (message.tensor.defined()) continue;
    const at::ScalarType dtype = message.options.dtype().toScalarType();
    const int64_t count = message.bytes / width_of(dtype);
    // Only byte buffers have alignment padding, which must not leak uninitialised memory.
    message.tensor = dtype == at::kByte ? aten::zeros({count}, message.options)
                                        : aten::empty({count}, message.options);
  }
}

void Buckets::fill() const {
  const leaf::Router router;
  for (const Entry& entry : entries_) {
    const Message& message = messages_[entry.message];
    if (message.is_leaf || entry.leaf.is_sparse()) continue;
    if (is_bytewise(router, entry)) {
      std::memcpy(leaf::mutable_bytes(message.tensor) + entry.offset, leaf::bytes(entry.leaf),
                  entry.leaf.nbytes());
    } else {
      view_of(entry).copy_(entry.leaf);
    }
  }
}

Tensor Buckets::view_of(const Entry& entry) const {
  const Tensor& message = messages_[entry.message].tensor;
  if (message.is_sparse()) return message;
  return message.view(at::kByte)
      .narrow(0, entry.offset, entry.leaf.numel() * width_of(entry.dtype))
      .view(entry.dtype)
      .view(entry.leaf.sizes());
}

bool Buckets::is_bytewise(const leaf::Router& router, const Entry& entry) const {
  return router.direct(entry.leaf) && router.direct(messages_[entry.message].tensor) &&
         entry.leaf.is_contiguous() && entry.leaf.scalar_type() == entry.dtype;
}

}  // namespace tensorgrove
