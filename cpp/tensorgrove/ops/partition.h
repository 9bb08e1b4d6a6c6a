#pragma once

#include "tensorgrove/ops/rekey.h"

/// Splitting the entries of a container among several, and merging several into one.
namespace tensorgrove {

using Renaming = std::pair<Path, Path>;

/// The entries that one part takes, each under a new key or its own.
struct KeySet {
  std::vector<Renaming> keys;
  /// If given, the part takes every remaining tensor that passes this.
  std::function<bool(const Path&, const Tensor&)> test;
};

struct SplitOptions {
  IfMissing if_missing = IfMissing::Throw;
  /// Stored for a missing key that is skipped.
  Value fallback;
  /// Give each part all the nested containers, and leave empty ones in the rest.
  bool keep_structure = false;
};

/// One container for each set, and a last one with the rest. They share their leaves with `td`.
std::vector<TensorDict> split_keys(const TensorDict& td, c10::ArrayRef<KeySet> sets,
                                   const SplitOptions& options = {});

/// `td` with several entries moved at once, so that keys can be swapped. Leaves are shared.
TensorDict rename_keys(const TensorDict& td, c10::ArrayRef<Renaming> mapping,
                       IfMissing if_missing = IfMissing::Throw);

/// `td` without the nested containers that hold no leaf.
TensorDict without_empty(const TensorDict& td);

/// A container with the entries of all parts. The first part that has a key gives its value. If all
/// have a tensor there, `combine` gives it instead, unless that is absent or returns undefined.
TensorDict merge_tensordicts(
    c10::ArrayRef<TensorDict> parts,
    c10::function_ref<Value(const Trail&, c10::ArrayRef<Value>)> combine = {});

}  // namespace tensorgrove
