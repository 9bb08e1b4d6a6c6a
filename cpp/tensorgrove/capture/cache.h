#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <span>

#include "tensorgrove/capture/adam.h"
#include "tensorgrove/capture/frame.h"
#include "tensorgrove/capture/gradients.h"
#include "tensorgrove/capture/guards.h"

namespace tensorgrove::capture {

class Graph;

/// A function of tensors and containers. It may also set and remove the entries of its arguments.
using Function = std::function<Values(c10::ArrayRef<Value>)>;

/// Sees what a recording cannot: the host language's code and state. This base class serves a
/// function that depends on nothing but tensors.
class Inspector {
 public:
  virtual ~Inspector() = default;

  /// Runs `call`. Returns why its code must not be replaced by a replay, or else an empty text.
  virtual std::string inspect(c10::function_ref<void()> call) {
    call();
    return {};
  }
  /// Whether the latest inspected call could have read or set the gradient of a tensor.
  virtual bool may_use_gradients() const { return true; }
  /// The groups of the Adam optimisers that the latest inspected call has stepped. `guard` leaves
  /// out the learning rates of those that are followed by then.
  virtual std::span<AdamGroup> adam_groups() { return {}; }
  /// A guard on the state that the latest inspected call could read. It may be null, and sets
  /// `refusal` if that state cannot be guarded.
  virtual std::shared_ptr<const Guard> guard(std::string& /*refusal*/) { return nullptr; }
  /// Whether a guard of its own holds for the call that is about to be made.
  virtual bool accepts(const Guard& guard) const { return guard.holds(); }
  /// Gives the host's other threads a turn, as each call of the function would have.
  virtual void yield() {}
};

/// The recordings of one function, and the choice between replaying, recording and calling it.
///
/// The first call is only inspected, since it may initialise things. Later ones are recorded when
/// no recording fits, and a new recording is checked against the function before it is trusted. A
/// function that keeps needing new recordings is recorded less and less often.
class Cache {
 public:
  enum class Trust : uint8_t {
    /// The function is library code. If a check fails, it is not captured.
    Known,
    /// A user has said that it can be captured. It is checked more, and a failed check throws.
    /// It may compute gradients and update parameters.
    Vouched,
  };
  explicit Cache(Trust trust);
  ~Cache();

  struct Outcome {
    Values results;
    /// The recording that was replayed. Null if the function itself ran.
    std::shared_ptr<Graph> replayed;
  };
  /// Has the results and the effects of `function(values)`. While one call is under way, those
  /// of other threads run the function itself.
  Outcome call(const Function& function, c10::ArrayRef<Value> values, Inspector& inspector);

  /// Why the latest call was neither replayed nor on the way to that. Else empty.
  const std::string& refusal() const { return refusal_; }
  void visit(Visitor visitor) const;

 private:
  struct Family;

  Family& family_for(const Arguments& arguments, const Modes& modes);
  std::optional<Outcome> try_graph(const std::shared_ptr<Graph>& graph, const Function& function,
                                   const Arguments& arguments, Inspector& inspector);
  Values warm_up(Family& family, const Function& function, const Arguments& arguments,
                 Inspector& inspector);
  Values record(Family& family, const Function& function, const Arguments& arguments,
                Inspector& inspector);
  void refuse(Family& family, std::string reason);

  Trust trust_;
  std::atomic<bool> is_in_use_ = false;
  bool is_warm_ = false;
  /// Set once the function has turned out to have side effects. Nothing is replayed after that.
  bool has_given_up_ = false;
  std::string refusal_;
  Parameters parameters_;
  /// The latest comes first.
  std::list<Family> families_;
};

}  // namespace tensorgrove::capture
