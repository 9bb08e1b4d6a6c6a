#pragma once

#include "tensorgrove/core/error.h"
#include "tensorgrove/core/host.h"
#include "tensorgrove/core/key.h"
#include "tensorgrove/core/shape.h"
#include "tensorgrove/leaf/direct.h"

namespace tensorgrove {

/// Turns the direct route on or off for the process, and returns the previous setting. It starts
/// on, unless the environment variable TENSORGROVE_DIRECT is 0. Results are the same either way.
bool set_direct_route(bool enabled);
bool direct_route();

namespace leaf {

/// The three ways to operate on a tensor.
enum class Route : uint8_t {
  /// Build views and copy bytes without ATen. Only for plain CPU data, with no mode or tracer on.
  Direct,
  /// Call the ATen operator.
  ATen,
  /// Call through the host language, where a subclass or a function mode may step in.
  Host,
};

/// Chooses the route for each tensor. Make one per operation: it reads the thread's modes once.
class Router {
 public:
  Router();

  Route route(const Tensor& tensor) const {
    if (hosted(tensor)) return Route::Host;
    return direct_ && is_plain(tensor) ? Route::Direct : Route::ATen;
  }
  bool direct(const Tensor& tensor) const { return direct_ && route(tensor) == Route::Direct; }
  bool hosted(const Tensor& tensor) const {
    void* wrapper = wrapper_of(tensor);
    return function_mode_ ||
           (wrapper != nullptr && host.is_subclass != nullptr && host.is_subclass(wrapper));
  }
  /// Whether many such tensors should share one fused operator. That pays on an accelerator. With
  /// the direct route off it is done on the CPU too, so that it is tested everywhere.
  bool fuses(const Tensor& tensor) const;
  /// Whether the direct route may allocate CPU tensors.
  bool can_allocate() const { return direct_; }
  /// Whether the tensor's values may be read from memory, even with the direct route turned off.
  bool readable(const Tensor& tensor) const;

 private:
  bool function_mode_;
  bool is_intercepted_;
  bool direct_;
};

/// Runs an operation that returns one tensor on the host.
Tensor call_host(const char* name, c10::ArrayRef<HostArg> args,
                 c10::ArrayRef<Keyword> keywords = {});

/// Whether it is an UnbatchedTensor: one value for a whole batch, which shape operations skip.
inline bool is_unbatched(const Tensor& tensor) {
  void* wrapper = wrapper_of(tensor);
  return wrapper != nullptr && host.is_unbatched != nullptr && host.is_unbatched(wrapper);
}
/// For an UnbatchedTensor, one with the same data that records `batch`. Otherwise `tensor` itself.
Tensor with_batch_size(const Tensor& tensor, ShapeRef batch);

/// Runs `action`. If ATen throws, adds the operation and the key to its message.
template <class Action>
decltype(auto) naming_entry(const char* op, const Trail& trail, Action&& action) {
  try {
    return action();
  } catch (c10::Error& error) {
    error.add_context(c10::str(op, ": at entry ", trail));
    throw;
  } catch (const Error&) {
    throw;
  } catch (const std::runtime_error& error) {
    // ATen throws a few of these too, such as for a number that overflows a dtype.
    fail(ErrorKind::Runtime, error.what(), " (", op, ": at entry ", trail, ")");
  }
}

}  // namespace leaf
}  // namespace tensorgrove
