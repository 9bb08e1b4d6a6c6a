#include "tensorgrove/nn/module.h"

#include "tensorgrove/nn/key_routing.h"

namespace tensorgrove::nn {

Module::Module(Function function, std::vector<Path> in_keys, std::vector<Path> out_keys)
    : flow_{.in_keys = std::move(in_keys), .out_keys = std::move(out_keys)},
      function_(std::move(function)) {
  if (!function_) fail(ErrorKind::Value, "Module: the function is empty");
}

TensorDict Module::operator()(const TensorDict& td) const {
  for (const Module& step : steps_) step(td);
  if (!function_) return td;
  const std::vector<Value> inputs = read_inputs(td, in_keys());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined()) continue;
    const std::string name = c10::str("the module that writes ", c10::ArrayRef<Path>(out_keys()));
    td.at(in_keys()[i], name.c_str());
  }
  write_outputs(td, out_keys(), function_(inputs));
  return td;
}

Module Module::narrowed(const Dataflow& kept) const {
  if (function_) return *this;
  std::vector<Module> steps;
  steps.reserve(kept.steps.size());
  for (const Dataflow& step : kept.steps) steps.push_back(steps_[step.position].narrowed(step));
  return sequence(std::move(steps));
}

Module sequence(std::vector<Module> steps) {
  std::vector<Dataflow> flows;
  flows.reserve(steps.size());
  for (const Module& step : steps) flows.push_back(step.flow_);
  Module module;
  module.flow_ = chain(std::move(flows));
  module.steps_ = std::move(steps);
  return module;
}

Module select_subsequence(const Module& module, const Selection& selection) {
  return module.narrowed(select_subsequence(module.flow_, selection));
}

Module detail::of_tensors(Module::Function function, std::vector<Path> in_keys,
                          std::vector<Path> out_keys) {
  if (!function) {
    fail(ErrorKind::Type, "make_module: the function cannot take ", in_keys.size(),
         " tensors, for the in_keys ", c10::ArrayRef<Path>(in_keys));
  }
  auto checked = [function = std::move(function), in_keys](c10::ArrayRef<Value> inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].is_tensor()) continue;
      fail(ErrorKind::Type, "module input: entry ", in_keys[i], " is ", inputs[i].description(),
           ", not a tensor");
    }
    return function(inputs);
  };
  return {std::move(checked), std::move(in_keys), std::move(out_keys)};
}

}  // namespace tensorgrove::nn
