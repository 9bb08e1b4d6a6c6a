#pragma once

#include "tensorgrove/transforms/transform.h"

/// Transforms that add, drop and rename entries.
namespace tensorgrove::transforms {

/// Moves entries to other keys. With `keeps_originals`, they are stored under both.
TransformPtr rename_transform(const TransformKeys& keys, bool keeps_originals = false);

struct SelectOptions {
  bool keep_rewards = true;
  bool keep_dones = true;
};

/// Drops all outputs but `keys` and the state.
TransformPtr select_transform(std::vector<Path> keys, SelectOptions options = {});

/// Drops outputs, or with `inverse`, inputs.
TransformPtr exclude_transform(std::vector<Path> keys, bool inverse = false);

struct CatOptions {
  /// Joined in this order. If empty, all observations that are vectors, in alphabetical order.
  std::vector<Path> keys;
  Path out = "observation_vector";
  int64_t dim = -1;
  bool drops_parts = true;
  /// Give a part that lacks `dim` that dimension.
  bool unsqueeze_if_missing = false;
};

/// Concatenates entries.
TransformPtr cat_tensors(CatOptions options = {});

}  // namespace tensorgrove::transforms
