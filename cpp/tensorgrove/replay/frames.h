#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "tensorgrove/replay/ring.h"

namespace tensorgrove::replay {

/// An entry that is `count` frames joined along `dim`, which counts from the end. The same key
/// under "next" is one too.
struct StackedFrames {
  Path key;
  int64_t count = 0;
  int64_t dim = -1;
};

/// Keeps each distinct frame of such an entry once. In place of a stack, a row holds the slots of
/// its frames. Frames are matched by their bytes, so any padding and any order of rows is exact.
class FramePool {
 public:
  /// Makes a CPU tensor whose pages take no room until they are written.
  using Reserve = std::function<Tensor(c10::IntArrayRef sizes, at::ScalarType dtype)>;

  explicit FramePool(StackedFrames stack);
  const StackedFrames& stack() const { return stack_; }

  /// Stores the frames of `steps`, and puts their slots in place of its stacks. `capacity` is the
  /// most rows that the ring holds, and `rows` how many `steps` has.
  void pack(const char* op, const TensorDict& steps, int64_t rows, int64_t capacity,
            const Reserve& reserve);
  /// The slots that the ring's rows at `positions` use.
  std::vector<int64_t> slots_at(const Ring& ring, const Tensor& positions) const;
  void release(std::span<const int64_t> slots);
  /// Frees all frames that no row of the ring uses.
  void recount(const Ring& ring);
  /// The slots that were ever used. Undefined before the first `pack`.
  Tensor frames() const;

 private:
  int64_t store(std::string_view frame);

  StackedFrames stack_;
  Tensor frames_;
  std::vector<int64_t> uses_;
  std::vector<size_t> hashes_;
  std::vector<int64_t> free_;
  std::unordered_map<size_t, int64_t> by_hash_;
};

/// The inverse of `pack`: replaces the slots under `key` in `rows` by stacks of `frames`.
void unpack(const TensorDict& rows, const Path& key, int64_t dim, const Tensor& frames);

/// `key`, and the same under "next".
inline std::array<Path, 2> now_and_next(const Path& key) { return {key, Path("next") / key}; }

}  // namespace tensorgrove::replay
