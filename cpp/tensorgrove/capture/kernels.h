#pragma once

#include <functional>

#include "tensorgrove/capture/recording.h"

/// Turns recorded calls into steps, which run on fixed memory with no dispatcher and no allocation.
/// Each direct kernel gives the bits of the operator that it stands for.
namespace tensorgrove::capture {

/// Returns false if the recording does not hold for the values that it finds.
using Step = std::function<bool()>;
using Steps = std::vector<Step>;

/// Appends steps that do what `call` did: a direct kernel if there is one, and else a boxed call.
/// Returns whether they may return false.
bool lower(const Call& call, Steps& steps);

/// A step that copies the values of `source` to `target`, broadcast and cast as by `copy_`.
Step copy_step(const Tensor& target, const Tensor& source);
Step copy_step(std::byte* target, const std::byte* source, size_t size);

// Each of these appends a direct kernel for a family of operators, or else returns false. A kernel
// may leave unusual values, and all errors, to `boxed`.

bool lower_pointwise(const Call& call, Steps& steps);
bool lower_copy(const Call& call, const Step& boxed, Steps& steps);
bool lower_reduction(const Call& call, const Step& boxed, Steps& steps);
bool lower_product(const Call& call, Steps& steps);

/// Whether a direct kernel may be used with these sizes. `compare` runs it and the operator on
/// arbitrary values, once in a process, for kernels whose rounding torch does not specify.
bool is_verified(std::vector<int64_t> sizes, c10::function_ref<bool()> compare);
/// A tensor with the dtype and layout of `like`, and values that round in many ways.
Tensor arbitrary_like(const Tensor& like);

}  // namespace tensorgrove::capture
