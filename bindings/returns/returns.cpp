#include "returns/bind.h"
#include "tensorgrove/returns/estimator.h"

namespace tensorgrove::python {
namespace {

using returns::Method;
using MaybeTensor = const std::optional<Tensor>&;

returns::Factor as_factor(nb::handle factor) {
  if (is_tensor(factor)) return as_tensor(factor);
  double number = 0;
  if (!nb::try_cast(factor, number))
    fail(ErrorKind::Type, "gamma and lmbda must be numbers or tensors, got ", type_of(factor));
  return number;
}

Method as_method(const std::string& name) {
  if (name == "gae") return Method::Gae;
  if (name == "td_lambda") return Method::TdLambda;
  if (name != "td0") fail(ErrorKind::Value, "there is no estimator named ", name);
  return Method::Td0;
}

Any estimate_tensors(const std::string& name, nb::handle gamma, nb::handle lmbda, MaybeTensor value,
                     const Tensor& next_value, const Tensor& reward, MaybeTensor done,
                     MaybeTensor terminated, int64_t time_dim) {
  const returns::Transitions steps{.value = value.value_or(Tensor()),
                                   .next_value = next_value,
                                   .reward = reward,
                                   .done = done.value_or(Tensor()),
                                   .terminated = terminated.value_or(Tensor()),
                                   .time_dim = time_dim};
  const returns::Estimate result =
      returns::estimate(as_method(name), steps, as_factor(gamma), as_factor(lmbda));
  return {nb::make_tuple(value ? nb::cast(result.advantage) : nb::none(), result.value_target)};
}

/// The settings of a `ValueEstimatorBase`.
returns::EstimatorOptions options_of(nb::handle estimator, std::optional<int64_t> time_dim) {
  const auto flag = [&](const char* name) { return nb::bool_(estimator.attr(name)).is(Py_True); };
  const nb::tuple keys(estimator.attr("tensor_keys"));
  if (keys.size() != 8) fail(ErrorKind::Type, "tensor_keys must be changed through set_keys");
  return {.method = as_method(as_string(estimator.attr("_method"))),
          .time_dim = time_dim,
          .average_advantage = flag("average_gae"),
          .average_rewards = flag("average_rewards"),
          .auto_reset_env = flag("auto_reset_env"),
          .keys = {.advantage = as_path(keys[0]),
                   .value_target = as_path(keys[1]),
                   .value = as_path(keys[2]),
                   .reward = as_path(keys[3]),
                   .done = as_path(keys[4]),
                   .terminated = as_path(keys[5]),
                   .steps_to_next_obs = as_path(keys[6]),
                   .valid = load<std::optional<Path>>(keys[7]),
                   .group = load<std::optional<Path>>(estimator.attr("group_key"))}};
}

Tensor run_estimator(nb::handle estimator, const TensorDict& data, nb::handle gamma,
                     nb::handle lmbda, std::optional<int64_t> time_dim, MaybeTensor value,
                     MaybeTensor next_value, bool writes) {
  returns::EstimatorOptions options = options_of(estimator, time_dim);
  options.gamma = as_factor(gamma);
  options.lmbda = as_factor(lmbda);
  const returns::Values values{.value = value.value_or(Tensor()),
                               .next_value = next_value.value_or(Tensor())};
  return (writes ? returns::write_estimate(data, options, values)
                 : returns::estimate(data, options, values))
      .value_target;
}

}  // namespace

void bind_returns(nb::module_& module) {
  module.def("estimate_tensors", &estimate_tensors, "method"_a, "gamma"_a.none(), "lmbda"_a.none(),
             "value"_a.none(), "next_value"_a.none(), "reward"_a.none(), "done"_a.none(),
             "terminated"_a.none(), "time_dim"_a, "The advantage, or None, and the value target.");
  module.def("run_estimator", &run_estimator, "estimator"_a, "data"_a, "gamma"_a.none(),
             "lmbda"_a.none(), "time_dim"_a.none(), "value"_a.none(), "next_value"_a.none(),
             "writes"_a, "Returns the value target.");
  module.def("time_dim_of", &returns::time_dim_of, "data"_a, "given"_a.none());
  module.def(
      "reward2go",
      [](const Tensor& reward, const Tensor& done, nb::handle gamma, int64_t time_dim) {
        return returns::reward2go(reward, done, as_factor(gamma), time_dim);
      },
      "reward"_a.none(), "done"_a.none(), "gamma"_a.none(), "time_dim"_a);
}

}  // namespace tensorgrove::python
