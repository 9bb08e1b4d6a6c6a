#pragma once

#include "tensorgrove/capture/loop.h"

/// Plain loops for pointwise operators whose results IEEE 754 fixes. They return an empty step for
/// any other call.
namespace tensorgrove::capture {

/// For a loop whose rows are so short that ATen spends most of its time in getting to them.
Step short_rows_step(const Call& call, const at::TensorIteratorBase& iterator);

/// For `abs` and the logical operators, whose loops ATen cannot plan apart from running them.
Step unplanned_step(const Call& call);

}  // namespace tensorgrove::capture
