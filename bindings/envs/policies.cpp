#include "envs/policies.h"

#include "nn/bind.h"
#include "nn/failures.h"

namespace tensorgrove::python {
namespace {

TensorDict call_policy(nb::handle policy, const TensorDict& input) {
  const nb::object result = explaining_failure(
      [&] { return policy(to_python(input)); },
      [](nb::handle failures, nb::handle error) { failures.attr("explain_layer")(error); });
  if (result.is_none()) return input;
  if (!is_container(result) && !is_mapping(result)) {
    fail(ErrorKind::Type, "a policy that takes a tensordict must return one, got ",
         type_of(result));
  }
  return as_source("policy", result);
}

}  // namespace

Policy as_policy(nb::handle policy) {
  if (policy.is_none()) return {};
  return [policy](const TensorDict& input) { return call_policy(policy, input); };
}

std::optional<PolicyRouting> as_routing(nb::handle routing) {
  if (routing.is_none()) return std::nullopt;
  const auto out_keys = load<std::vector<Path>>(routing[2]);
  const auto call = [function = nb::object(routing[0]), reads = nb::object(routing[1]),
                     writes = nb::object(routing[2]), out_keys](c10::ArrayRef<Value> values) {
    c10::SmallVector<nb::object, 4> args;
    for (const Value& value : values) args.push_back(unwrapped(value));
    return as_outputs(out_keys, call_module(function, reads, writes, args));
  };
  return PolicyRouting{
      .in_keys = load<std::vector<Path>>(routing[1]), .out_keys = out_keys, .function = call};
}

}  // namespace tensorgrove::python
