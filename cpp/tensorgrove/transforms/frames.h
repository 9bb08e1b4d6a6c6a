#pragma once

#include "tensorgrove/transforms/transform.h"

namespace tensorgrove::transforms {

struct CatFramesOptions {
  /// How many frames to join.
  int64_t count;
  /// Negative, so counted from the end.
  int64_t dim;
  /// The value of the frames before an episode's start. By default they repeat its first frame.
  std::optional<at::Scalar> padding;
  /// Holds the latest frames between steps. Its tensors are overwritten in place.
  TensorDict history = make_node({});

  // The rest is for stored data only.
  Path done_key = "done";
  /// Join each frame with those after it, not before.
  bool looks_ahead = false;
  /// Where to flag the frames that are padding.
  std::optional<Path> mask_key;
  /// Act in `invert`, not in `forward`.
  bool is_inverse = false;
};

/// Concatenates the latest frames of an entry, oldest first, within each episode.
TransformPtr cat_frames(const TransformKeys& keys, CatFramesOptions options);

}  // namespace tensorgrove::transforms
