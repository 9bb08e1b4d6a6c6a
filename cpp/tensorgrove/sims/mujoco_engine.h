#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace tensorgrove::mujoco {

/// The functions of a MuJoCo library that is already loaded.
///
/// An error in MuJoCo ends the process unless the thread has a handler that does not return. The
/// function that sets one is private to MuJoCo, and its own Python bindings rely on it.
class Engine {
 public:
  /// Gives the address of a symbol, or null.
  using Lookup = std::function<void*(const char*)>;
  /// The calls that make up one step of a task.
  enum class Sequence : uint8_t {
    /// `mj_step` each time.
    Plain,
    /// The same, and then `mj_rnePostConstraint` for the contact forces.
    WithForces,
    /// The same as Plain, and then `mj_step1` for the positions and sensors of the new state.
    WithPositions,
    /// The same, but the first step goes on from an earlier `mj_step1`.
    Interleaved,
  };

  /// Throws if the library has no way that is known to catch its errors.
  explicit Engine(const Lookup& lookup);

  /// Advances `data` by `count` time steps. Returns MuJoCo's message if it fails.
  std::optional<std::string> advance(const void* model, void* data, Sequence sequence,
                                     int64_t count) const;

 private:
  using Call = void (*)(const void*, void*);
  /// It gets the text of an error in older versions, and any message of the log in newer ones.
  using Handler = void (*)(const void*);

  /// Makes `handler` that of this thread, and returns the one before it.
  Handler exchange_handler(Handler handler) const;
  void call(const void* model, void* data, Sequence sequence, int64_t count) const;

  Call step_, step1_, step2_, forces_;
  Handler (*set_log_handler_)(Handler);
  Handler (*global_log_handler_)();
  void (*set_error_handler_)(Handler);
  Handler (*error_handler_)();
};

}  // namespace tensorgrove::mujoco
