#pragma once

#include "tensorgrove/distributed/manifest.h"
#include "tensorgrove/leaf/writes.h"

namespace tensorgrove {

struct ReductionOptions {
  /// The name of one of torch's `ReduceOp`s.
  std::string_view reduction = "SUM";
  /// The most bytes that are packed together. By default all small leaves of a dtype are.
  std::optional<int64_t> bucket_bytes;
  /// Whether this process gets the result. If not, no message is a leaf's own memory, since a
  /// backend may leave partial results there.
  bool gets_result = true;
};

/// The leaves of a container as a few flat tensors, or messages, for torch.distributed. Small
/// leaves are packed together. A large one is a message of its own, zero-copy where possible.
///
/// Buckets whose manifests agree have messages of the same sizes. Each object serves one transfer,
/// which starts with `pack`, `allocate` or `pack_for_reduction`. Those change no leaf.
class Buckets {
 public:
  /// Leaves of this many bytes cost more to copy than to send alone.
  static constexpr int64_t kLarge = int64_t{128} * 1024;

  /// A reduction skips non-tensor data, and needs the same kind of device on all ranks.
  Buckets(std::string op, const TensorDict& td, bool is_reduction);

  std::string manifest() const { return tensorgrove::manifest(items_); }
  /// The non-tensor entries, which the caller must send by other means.
  std::vector<ManifestItem> objects() const;

  /// The messages to send, as bytes on `device`.
  std::vector<Tensor> pack(at::Device device);
  /// Empty messages to receive into. `objects` are the sender's non-tensor entries.
  std::vector<Tensor> allocate(at::Device device, std::vector<TensorDict> objects);
  /// The messages to reduce in place, with one dtype in each.
  std::vector<Tensor> pack_for_reduction(const ReductionOptions& options);

  /// Writes the received or reduced messages into the leaves.
  void unpack() const;

 private:
  /// A leaf, and its place in a message.
  struct Entry {
    Tensor leaf;
    at::ScalarType dtype;
    size_t message;
    int64_t offset;
  };
  struct Message {
    at::TensorOptions options;
    int64_t bytes = 0;
    Tensor tensor;
    bool is_leaf = false;
  };

  size_t add_message(at::TensorOptions options);
  void add(const Tensor& leaf, at::ScalarType dtype, size_t message);
  void add_alone(const Tensor& leaf, at::ScalarType dtype, at::Device device, bool zero_copy);
  std::vector<Tensor> lay_out_as_bytes(at::Device device);
  void check_writable() const;
  void plan_objects(leaf::Writes& writes) const;
  void allocate_messages();
  void fill() const;
  Tensor view_of(const Entry& entry) const;
  bool is_bytewise(const leaf::Router& router, const Entry& entry) const;

  std::string op_;
  std::vector<ManifestItem> items_;
  std::vector<TensorDict> received_objects_;
  std::vector<Entry> entries_;
  std::vector<Message> messages_;
};

}  // namespace tensorgrove
