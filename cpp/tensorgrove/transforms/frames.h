#pragma once

#include "tensorgrove/transforms/transform.h"

namespace tensorgrove::transforms {

struct CatFramesOptions {
  int64_t count;
  /// Counted from the end.
  int64_t dim;
  /// What stands for the frames before an episode. By default, its first.
  std::optional<at::Scalar> padding;
  /// Holds the latest frames between steps.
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
