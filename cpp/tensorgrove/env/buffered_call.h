#pragma once

#include <chrono>

#include "tensorgrove/capture/cache.h"
#include "tensorgrove/env/step_buffer.h"

namespace tensorgrove {

/// A captured function from containers to a container, as one part of a step. In the fast loop it
/// goes from buffer to buffer, and makes no tensor.
class BufferedCall {
 public:
  using Function = std::function<TensorDict(c10::ArrayRef<Value>)>;

  BufferedCall(Function function, std::shared_ptr<capture::Inspector> inspector);

  /// The result of the function, by a replay if there is a recording.
  TensorDict call(c10::ArrayRef<Value> arguments);
  /// Why the latest `call` ran the function, unless that was to record it or to check a recording.
  const std::string& refusal() const { return cache_.refusal(); }
  /// Whether the first `call` wrote to a tensor of its arguments.
  bool writes_inputs() const { return writes_inputs_.value_or(false); }

  /// Lets `replay` use the recording of the latest `call`, if that was replayed. `sources` are
  /// buffers with the keys and shapes of its arguments, and its result has fitted `target`.
  void bind(c10::ArrayRef<Value> sources, const StepBuffer& target);
  /// Fills the target from the sources. Returns false, and changes nothing, if no bound recording
  /// holds: then use `call`.
  bool replay();
  /// Every few milliseconds, lets other threads of the host run, and then returns true.
  bool yield();
  /// Forgets all buffers.
  void unbind() { bindings_.clear(); }

  void visit(Visitor visitor) const { cache_.visit(visitor); }

  /// How often a recording has stood in for the function.
  int64_t replays = 0;

 private:
  struct Binding {
    std::shared_ptr<capture::Graph> graph;
    capture::Modes modes;
    std::function<bool()> step;
  };

  capture::Function function_;
  std::shared_ptr<capture::Inspector> inspector_;
  capture::Cache cache_{capture::Cache::Trust::Known};
  std::shared_ptr<capture::Graph> latest_;
  std::optional<bool> writes_inputs_;
  std::chrono::steady_clock::time_point last_yield_;
  /// One for each branch of the function.
  std::vector<Binding> bindings_;
};

}  // namespace tensorgrove
