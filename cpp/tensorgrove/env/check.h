#pragma once

#include "tensorgrove/env/rollout.h"

namespace tensorgrove {

struct CheckOptions {
  bool check_dtype = true;
  WhenDone when_done = WhenDone::StopAtFirst;
  /// Passed to the first reset.
  TensorDict start;
};

/// Takes a few random steps, and throws an Assertion error that names the entry if their keys,
/// shapes, dtypes, devices or values disagree with the specs.
void check_env_specs(Env& env, const CheckOptions& options = {});

}  // namespace tensorgrove
