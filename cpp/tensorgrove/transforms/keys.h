#pragma once

#include "tensorgrove/transforms/transform.h"

/// Transforms that add, drop and rename entries.
namespace tensorgrove::transforms {

/// With `keeps_originals`, entries are copied, not moved.
TransformPtr rename(const TransformKeys& keys, bool keeps_originals = false);

/// Drops all outputs but `keys` and the state.
TransformPtr select(std::vector<Path> keys, bool keep_rewards = true, bool keep_dones = true);

/// Drops outputs, or with `inverse`, inputs.
TransformPtr exclude(std::vector<Path> keys, bool inverse = false);

struct CatOptions {
  /// By default all observations that are vectors, sorted.
  std::optional<std::vector<Path>> keys;
  Path out = "observation_vector";
  int64_t dim = -1;
  bool drops_parts = true;
  /// Give a part that lacks `dim` that dimension.
  bool unsqueeze_if_missing = false;
};

/// Concatenates entries.
TransformPtr cat_tensors(CatOptions options = {});

}  // namespace tensorgrove::transforms
