#pragma once

#include <optional>
#include <vector>

#include "tensorgrove/core/key.h"

/// Which keys modules read and write, and what follows from that for a sequence of them.
namespace tensorgrove::nn {

struct Wiring {
  std::vector<Path> in_keys;
  std::vector<Path> out_keys;
  /// The members of a sequence. Empty for anything else.
  std::vector<Wiring> steps;
  /// The place among the steps that were given to `chain`, which a selection keeps.
  size_t position = 0;
};

/// The wiring of `steps` run in turn. It reads what no earlier step writes. Its out_keys are in the
/// order of their last writes.
Wiring chain(std::vector<Wiring> steps);

struct Selection {
  /// The entries at hand. By default, all that the sequence reads.
  std::optional<std::vector<Path>> in_keys;
  /// The entries wanted. By default, all that it writes.
  std::optional<std::vector<Path>> out_keys;
};

/// The steps, at any depth, that can run on what is at hand and lead to what is wanted. Throws if
/// there are none.
Wiring select_subsequence(const Wiring& sequence, const Selection& selection);

}  // namespace tensorgrove::nn
