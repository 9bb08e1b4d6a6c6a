#pragma once

#include "tensorgrove/replay/episodes.h"
#include "tensorgrove/replay/sampler.h"

namespace tensorgrove::replay {

struct SliceOptions {
  enum class Layout : uint8_t {
    /// The slices end to end. A short one makes the batch short.
    Flat,
    /// The same, but a short one repeats its last row, and ("collector", "mask") is false there.
    Padded,
    /// A batch of size [slices, time], padded in the same way.
    BatchTime,
  };

  /// Give one of these two. The other follows from the batch size.
  std::optional<int64_t> num_slices;
  std::optional<int64_t> slice_len;
  /// Whether the batch size counts slices, and not their rows. It needs `slice_len`.
  bool counts_slices = false;
  EpisodeOptions episodes;
  /// Whether episodes that are shorter than a slice are left out, or are drawn whole.
  bool strict_length = true;
  /// How many steps of a slice may lie before its episode, and after it. They are cut off.
  int64_t span_left = 0;
  int64_t span_right = 0;
  Layout layout = Layout::Flat;
  /// In a flat batch, this flag and the "done" beside it mark the last row of each slice.
  std::optional<Path> truncated_key = Path{"next", "truncated"};
  /// If the rows have this flag, it marks the first row of each slice.
  std::optional<Path> init_key = Path("is_init");
  /// For BatchTime: the flag of each slice's last row, and the name of the second dimension.
  Path slice_end_key{"collector", "slice_end"};
  Name time_dim_name = "time";
};

/// Draws runs of consecutive steps, each within one episode.
class SliceSampler final : public Sampler {
 public:
  /// Draws an episode uniformly, and then a start in it.
  explicit SliceSampler(SliceOptions options);
  /// Draws each start in proportion to its priority. All rows of a slice get its weight.
  SliceSampler(SliceOptions options, PriorityOptions priorities);

  Draw sample(const Ring& ring, int64_t batch_size, const at::Generator& generator) override;
  std::vector<Item> describe(const Ring& ring, const Draw& draw,
                             const TensorDict& rows) const override;
  /// For each position, the rows from it to its episode's last.
  Tensor steps_left(const Ring& ring, const Tensor& positions);

 private:
  using Slices = std::vector<std::span<const int64_t>>;

  int64_t shortest() const;
  void catch_up(const Ring& ring, int64_t length);
  Slices draw_uniformly(const Ring& ring, int64_t count, const at::Generator& generator) const;
  Slices draw_by_priority(int64_t count, const at::Generator& generator) const;
  [[noreturn]] void fail_too_short(const Ring& ring) const;

  SliceOptions options_;
  Episodes episodes_;
  /// The slice length that `choices_` is for, or zero.
  int64_t length_ = 0;
  /// With priorities, the mass of each row that may start a slice. Without, a one for the last row
  /// of each episode that may be drawn, lane after lane.
  Tree choices_{Tree::Kind::Sum};
};

}  // namespace tensorgrove::replay
