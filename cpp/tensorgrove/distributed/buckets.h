#pragma once

#include "tensorgrove/distributed/manifest.h"
#include "tensorgrove/leaf/writes.h"

namespace tensorgrove {

/// What a reduction does with elements, as far as that restricts their dtype.
enum class Combining : uint8_t { Sum, ScaledSum, Bitwise, Other };

struct ReductionOptions {
  Combining combining = Combining::Sum;
  /// The most bytes that are packed together. By default all small leaves of a dtype are.
  std::optional<int64_t> bucket_bytes;
  /// Whether this process gets the result. If not, no message is a leaf's own memory, since a
  /// backend may leave partial results there.
  bool gets_result = true;
};

/// The leaves of a container as a few flat tensors, for a transport to carry. Small leaves are
/// packed together, and a large one is a message of its own: where possible, its own memory.
///
/// Cargoes whose manifests agree have messages of the same sizes. Each is for one transfer, which
/// starts with `load`, `make_room` or `load_buckets`. Those check everything, and change no leaf.
class Cargo {
 public:
  /// Leaves of this many bytes cost more to copy than to send alone.
  static constexpr int64_t kLarge = int64_t{128} * 1024;

  /// A reduction passes over non-tensor data, and needs the same kind of device everywhere.
  Cargo(std::string op, const TensorDict& td, bool is_reduction);

  std::string manifest() const { return tensorgrove::manifest(pieces_); }
  /// The pieces that are non-tensor data, which the caller carries by other means.
  std::vector<Piece> objects() const;

  /// The bytes to send, on `device`.
  std::vector<Tensor> load(at::Device device);
  /// Where to receive them. `objects` are the sender's.
  std::vector<Tensor> make_room(at::Device device, std::vector<TensorDict> objects);
  /// The numbers to reduce in place.
  std::vector<Tensor> load_buckets(const ReductionOptions& options);

  /// Writes what has arrived into the leaves.
  void unload() const;

 private:
  /// A tensor and where it lies among the messages.
  struct Berth {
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
  void stow(const Tensor& leaf, at::ScalarType dtype, size_t message);
  void stow_alone(const Tensor& leaf, at::ScalarType dtype, at::Device device, bool may_lend);
  void stow_as_bytes(at::Device device);
  void check_writable() const;
  void plan_objects(leaf::Writes& writes) const;
  void allocate();
  void fill() const;
  std::vector<Tensor> as_bytes() const;
  Tensor place_of(const Berth& berth) const;
  bool is_bytewise(const leaf::Router& router, const Berth& berth) const;

  std::string op_;
  std::vector<Piece> pieces_;
  std::vector<TensorDict> arrived_objects_;
  std::vector<Berth> berths_;
  std::vector<Message> messages_;
};

}  // namespace tensorgrove
