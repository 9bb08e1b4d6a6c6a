#include "tensorgrove/env/buffered_call.h"

#include <algorithm>

#include "tensorgrove/capture/graph.h"

namespace tensorgrove {

BufferedCall::BufferedCall(Function function, std::shared_ptr<capture::Inspector> inspector)
    : function_([function = std::move(function)](c10::ArrayRef<Value> arguments) {
        return capture::Values{function(arguments)};
      }),
      inspector_(std::move(inspector)) {}

TensorDict BufferedCall::call(c10::ArrayRef<Value> arguments) {
  std::vector<std::pair<Tensor, uint32_t>> versions;
  if (!writes_inputs_) {
    const capture::Arguments given(arguments, capture::Modes());
    for (const Tensor& tensor : given.tensors)
      versions.emplace_back(tensor, capture::version_of(tensor));
  }
  capture::Cache::Outcome outcome = cache_.call(function_, arguments, *inspector_);
  writes_inputs_ = writes_inputs() || std::ranges::any_of(versions, [](const auto& seen) {
                     return capture::version_of(seen.first) != seen.second;
                   });
  latest_ = std::move(outcome.replayed);
  replays += latest_ != nullptr;
  return outcome.results.front().node();
}

void BufferedCall::bind(c10::ArrayRef<Value> sources, const StepBuffer& target) {
  // The cache has dropped a recording that only this holds.
  std::erase_if(bindings_, [](const Binding& own) { return own.graph.use_count() == 1; });
  if (!latest_ || std::ranges::count(bindings_, latest_, &Binding::graph) > 0) return;
  const capture::Modes modes;
  if (capture::Step step = latest_->bind(capture::Arguments(sources, modes).tensors, target.data()))
    bindings_.push_back({latest_, modes, std::move(step)});
}

bool BufferedCall::yield() {
  // Python hands its lock over only to a thread that has waited for 5 ms without a break.
  constexpr std::chrono::milliseconds kLongestTurn(10);
  if (std::chrono::steady_clock::now() - last_yield_ < kLongestTurn) return false;
  inspector_->yield();
  last_yield_ = std::chrono::steady_clock::now();
  return true;
}

bool BufferedCall::replay() {
  if (bindings_.empty()) return false;
  const capture::Modes modes;
  for (Binding& binding : bindings_) {
    capture::Graph& graph = *binding.graph;
    if (binding.modes != modes || !graph.tape.is_current() ||
        (graph.guard && !graph.guard->holds()) || !binding.step())
      continue;
    graph.count_replay();
    ++replays;
    if (&binding != &bindings_.front()) std::swap(binding, bindings_.front());
    return true;
  }
  return false;
}

}  // namespace tensorgrove
