#pragma once

#include <functional>

#include "tensorgrove/transforms/transform.h"

namespace tensorgrove::transforms {

struct PrimerOptions {
  /// The entries to add. They are zero at first, unless one of the next three says otherwise.
  Ref<Composite> specs;
  bool is_random = false;
  /// The first value of an entry: one that is in its spec, or a scalar tensor to fill it with.
  std::function<Value(const Path& key)> value_of;
  /// The first values of all entries, for the rows that a mask picks.
  std::function<TensorDict(const Tensor& rows)> values_for;
  /// If the shape of `specs` lacks the environment's batch size: true to expand them to it, false
  /// if their leaves have it already. By default they are expanded, but it is an error if all
  /// leaves start with it.
  std::optional<bool> expands;
  /// Put the entries in the input of the base's reset, not in its output.
  bool comes_before_reset = false;
};

/// Adds entries, such as a recurrent state, at each reset. A step carries them on, unless the
/// policy has put new values under "next".
TransformPtr tensordict_primer(PrimerOptions options);

}  // namespace tensorgrove::transforms
