#include "tensorgrove/capture/kernels.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <random>

namespace tensorgrove::capture {
namespace {

/// Stores a result of a boxed call where the recorded one is. False if it has another form, or is
/// a number other than the recorded one.
bool store(const c10::IValue& recorded, const c10::IValue& result) {
  if (recorded.isList()) return std::ranges::equal(recorded.toListRef(), result.toListRef(), store);
  if (!recorded.isTensor()) return recorded == result;
  const Tensor& place = recorded.toTensor();
  const Tensor& tensor = result.toTensor();
  if (!place.defined() || !tensor.defined()) return place.defined() == tensor.defined();
  if (place.sizes() != tensor.sizes() || place.strides() != tensor.strides() ||
      place.dtype() != tensor.dtype())
    return false;
  if (leaf::bytes(place) != leaf::bytes(tensor))
    std::memcpy(leaf::mutable_bytes(place), leaf::bytes(tensor), span_of(place));
  return true;
}

Step boxed_step(const Call& call) {
  return [call, stack = torch::jit::Stack()]() mutable {
    const c10::AutoGradMode mode(call.has_gradients);
    stack = call.arguments;
    if (const auto& [at, value] = call.varying; value && !stack[at].isTensor()) stack[at] = value();
    call.op.callBoxed(stack);
    const bool fits = std::ranges::equal(call.results, stack, store);
    stack.clear();
    return fits;
  };
}

/// For a call that hands one value to the host, which may have branched on it.
Step value_guard(const Call& call) {
  const std::string_view name = call.name();
  if (name != "item" && name != "_local_scalar_dense" && name != "is_nonzero") return {};
  const Tensor& tensor = call.arguments[0].toTensor();
  if (tensor.scalar_type() != at::kBool) return {};
  return [flag = leaf::bytes(tensor), expected = call.results[0].toScalar().toBool()] {
    return std::to_integer<bool>(*flag) == expected;
  };
}

bool may_differ(const Call& call) {
  const auto is_number = [](const c10::IValue& result) {
    return !result.isTensor() && !result.isTensorList();
  };
  // Composite operators lack the tags of those that they call.
  return std::ranges::any_of(call.results, is_number) ||
         call.op.hasTag(at::Tag::dynamic_output_shape) ||
         call.op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd);
}

}  // namespace

bool lower(const Call& call, Steps& steps) {
  if (Step guard = value_guard(call)) {
    steps.push_back(std::move(guard));
    return true;
  }
  if (const auto& [at, value] = call.varying; value && call.arguments[at].isTensor()) {
    steps.emplace_back([value, number = call.arguments[at].toTensor()] {
      *number.mutable_data_ptr<double>() = value();
      return true;
    });
  }
  Step boxed = boxed_step(call);
  if (lower_copy(call, boxed, steps) || lower_reduction(call, boxed, steps) ||
      lower_product(call, steps) || lower_pointwise(call, steps))
    return false;
  steps.push_back(std::move(boxed));
  return may_differ(call);
}

Step copy_step(std::byte* target, const std::byte* source, size_t size) {
  return [=] {
    std::copy_n(source, size, target);
    return true;
  };
}

bool is_verified(std::vector<int64_t> sizes, c10::function_ref<bool()> compare) {
  static std::mutex mutex;
  static std::map<std::vector<int64_t>, bool> verdicts;
  const std::scoped_lock lock(mutex);
  const auto found = verdicts.find(sizes);
  if (found != verdicts.end()) return found->second;
  constexpr int kTrials = 8;
  bool agrees = true;
  for (int trial = 0; trial < kTrials && agrees; ++trial) agrees = compare();
  return verdicts[std::move(sizes)] = agrees;
}

Tensor arbitrary_like(const Tensor& like) {
  // Not torch's generator, whose stream is the user's.
  thread_local std::minstd_rand source;  // NOLINT(bugprone-random-generator-seed)
  const auto count = static_cast<int64_t>(span_of(like) / like.element_size());
  const Tensor values = leaf::allocate({count}, at::kDouble);
  std::generate_n(values.mutable_data_ptr<double>(), count,
                  [] { return std::uniform_real_distribution(-1.0, 1.0)(source); });
  return placed(like, values.to(like.scalar_type()).storage(), 0);
}

}  // namespace tensorgrove::capture
