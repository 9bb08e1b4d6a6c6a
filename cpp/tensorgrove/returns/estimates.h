#pragma once

#include <variant>

#include "tensorgrove/core/value.h"

/// Returns and advantages of tensors. Nothing passes from one episode into another, not even a NaN.
/// Results are new tensors, which carry the gradients of the inputs.
namespace tensorgrove::returns {

/// A number from 0 to 1, or a tensor that broadcasts to the values and so gives each step its own.
using Factor = std::variant<double, Tensor>;

/// Steps in order along `time_dim`. All other dimensions are independent, such as rows and agents.
/// The reward and the flags have the shape of the values, or the size 1 where they are shared.
struct Transitions {
  /// Only advantages need it.
  Tensor value;
  Tensor next_value;
  Tensor reward;
  /// Where an episode ends. It is continued by `next_value`, as is the last step.
  Tensor done;
  /// Where it ends with nothing to follow, so that `next_value` is not used. By default `done`.
  Tensor terminated;
  int64_t time_dim = -2;
};

struct Estimate {
  /// Undefined if no `value` was given.
  Tensor advantage;
  Tensor value_target;
};

enum class Method : uint8_t {
  /// The one-step errors that follow each step, summed with weights that fall by `gamma * lmbda`.
  Gae,
  /// The lambda-return. With `lmbda` 1 that is the discounted return, continued by the last value.
  TdLambda,
  /// The reward plus the discounted next value. It uses neither `lmbda` nor `time_dim`.
  Td0,
};

/// Such as "GAE".
const char* name_of(Method method);

/// Throws if the shapes do not fit, a flag is not boolean, or GAE gets no `value`.
Estimate estimate(Method method, const Transitions& steps, const Factor& gamma,
                  const Factor& lmbda = 1.0);

/// The discounted sum of the rewards from each step to the end of its episode, or of the data.
Tensor reward2go(const Tensor& reward, const Tensor& done, const Factor& gamma,
                 int64_t time_dim = -2);

}  // namespace tensorgrove::returns
