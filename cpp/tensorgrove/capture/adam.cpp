#include "tensorgrove/capture/adam.h"

#include <algorithm>
#include <cmath>

#include "tensorgrove/capture/recording.h"

namespace tensorgrove::capture {
namespace {

using Parameter = AdamGroup::Parameter;

bool is_on(const c10::IValue& value, const Tensor& tensor) {
  return value.isTensor() && value.toTensor().defined() && value.toTensor().is_alias_of(tensor) &&
         value.toTensor().storage_offset() == tensor.storage_offset();
}

/// Whether the call writes `tensor` as its first argument.
bool updates(const Call& call, const Tensor& tensor) {
  return !call.arguments.empty() && call.writes(0) && is_on(call.arguments[0], tensor);
}

/// Has replays take an argument from `value`, if the recorded one is `expected`.
bool vary(Call& call, size_t argument, double expected, std::function<double()> value) {
  const c10::IValue& recorded = call.arguments.at(argument);
  const bool is_wrapped = recorded.isTensor() && recorded.toTensor().scalar_type() == at::kDouble &&
                          recorded.toTensor().unsafeGetTensorImpl()->is_wrapped_number();
  if (!is_wrapped && !recorded.isDouble()) return false;
  if ((is_wrapped ? recorded.toTensor().item<double>() : recorded.toDouble()) != expected)
    return false;
  call.varying = {argument, std::move(value)};
  return true;
}

/// Gives the step count as it is now. Empty if that has an unusual dtype.
std::function<double()> reader_of(const Tensor& step) {
  if (step.scalar_type() == at::kFloat) return [step] { return *step.const_data_ptr<float>(); };
  if (step.scalar_type() == at::kDouble) return [step] { return *step.const_data_ptr<double>(); };
  return {};
}

/// The calls of one parameter's step that take numbers from Python.
struct NumberedCalls {
  std::vector<size_t> reads;
  Call* correction = nullptr;
  Call* decay = nullptr;
};

/// Looks back from the `addcdiv_` at `last` to where the step was counted.
NumberedCalls calls_before(std::vector<Call>& calls, size_t last, const Parameter& parameter) {
  NumberedCalls found;
  const Tensor& denominator = calls[last].arguments[2].toTensor();
  for (size_t at = last; at-- > 0;) {
    Call& call = calls[at];
    if (updates(call, parameter.step)) return found;
    if (call.name() == "item" && is_on(call.arguments[0], parameter.step))
      found.reads.push_back(at);
    if (call.name() == "div" && is_on(call.results[0], denominator)) found.correction = &call;
    if (call.name() == "mul" && is_on(call.results[0], parameter.value)) found.decay = &call;
  }
  return {};
}

/// For the implementation that makes several calls for each parameter. Adds the calls that read the
/// step count to `needless`.
bool follow_step(std::vector<Call>& calls, size_t last, const AdamGroup& group,
                 const Parameter& parameter, std::vector<size_t>& needless) {
  const NumberedCalls found = calls_before(calls, last, parameter);
  const std::function<double()> step = reader_of(parameter.step);
  if (!step || found.reads.empty() || found.correction == nullptr ||
      (group.decay != 0) != (found.decay != nullptr))
    return false;
  const auto correction = [beta = group.beta2](double count) {
    return std::pow(1 - std::pow(beta, count), 0.5);
  };
  const auto size = [beta = group.beta1, rate = group.rate](double count) {
    return -(rate() / (1 - std::pow(beta, count)));
  };
  const auto kept = [decay = group.decay, rate = group.rate] { return 1 - (rate() * decay); };
  const double count = calls[found.reads[0]].results[0].toScalar().toDouble();
  if (!vary(*found.correction, 1, correction(count), [=] { return correction(step()); }) ||
      !vary(calls[last], 3, size(count), [=] { return size(step()); }) ||
      (found.decay != nullptr &&
       !vary(*found.decay, is_on(found.decay->arguments[0], parameter.value), kept(), kept)))
    return false;
  needless.insert(needless.end(), found.reads.begin(), found.reads.end());
  return true;
}

}  // namespace

void follow_adam(Recording& recording, AdamGroup& group) {
  std::vector<Call>& calls = recording.calls;
  std::vector<size_t> needless;
  size_t steps = 0;
  size_t followed = 0;
  for (size_t at = 0; at < calls.size(); ++at) {
    Call& call = calls[at];
    const bool is_fused = call.name() == "_fused_adam" || call.name() == "_fused_adamw";
    if ((!is_fused && call.name() != "addcdiv") || !call.writes(0)) continue;
    const c10::IValue first = is_fused ? call.arguments[0].toListRef()[0] : call.arguments[0];
    const auto parameter = std::ranges::find_if(
        group.parameters, [&](const Parameter& own) { return is_on(first, own.value); });
    if (parameter == group.parameters.end()) continue;
    ++steps;
    followed += is_fused ? vary(call, call.op.schema().argumentIndexWithName("lr").value_or(0),
                                group.rate(), group.rate)
                         : follow_step(calls, at, group, *parameter, needless);
  }
  group.is_followed = steps > 0 && followed == steps;
  std::ranges::sort(needless, std::greater());
  for (const size_t at : needless) calls.erase(calls.begin() + at);
}

}  // namespace tensorgrove::capture
