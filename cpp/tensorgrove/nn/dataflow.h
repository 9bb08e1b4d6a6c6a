#pragma once

#include <optional>
#include <vector>

#include "tensorgrove/core/key.h"

/// Data-flow analysis of a sequence of modules, from the keys that each reads and writes.
namespace tensorgrove::nn {

struct Dataflow {
  std::vector<Path> in_keys;
  std::vector<Path> out_keys;
  /// The members of a sequence. Empty for anything else.
  std::vector<Dataflow> steps;
  /// Its index among the steps given to `chain`. `select_subsequence` keeps it.
  size_t position = 0;
};

/// The data flow of `steps` run in order. It reads the keys that no earlier step writes. Its
/// out_keys are in the order of their last writes.
Dataflow chain(std::vector<Dataflow> steps);

struct Selection {
  /// The available entries. By default, all that the sequence reads.
  std::optional<std::vector<Path>> in_keys;
  /// The entries wanted. By default, all that it writes.
  std::optional<std::vector<Path>> out_keys;
};

/// The steps, at any depth, that can run on the available entries and lead to the wanted ones.
/// Throws if there are none.
Dataflow select_subsequence(const Dataflow& sequence, const Selection& selection);

}  // namespace tensorgrove::nn
