#pragma once

#include "api/python_env.h"
#include "tensorgrove/transforms/transform.h"

namespace tensorgrove::python {

/// A compiled transform. Its Python class makes a new one whenever a setting changes.
struct Stage {
  TransformPtr transform;
};

}  // namespace tensorgrove::python
