#include "tensorgrove/leaf/route.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <atomic>
#include <cstdlib>

#include "tensorgrove/leaf/direct.h"

namespace tensorgrove {
namespace {

std::atomic<bool>& direct_switch() {
  static std::atomic<bool> enabled = [] {
    const char* setting = std::getenv("TENSORGROVE_DIRECT");
    return setting == nullptr || std::string_view(setting) != "0";
  }();
  return enabled;
}

}  // namespace

bool set_direct_route(bool enabled) { return direct_switch().exchange(enabled); }

bool direct_route() { return direct_switch().load(std::memory_order_relaxed); }

namespace leaf {

Router::Router() : function_mode_(host.call != nullptr && at::impl::torch_function_mode_enabled()) {
  // Dispatch modes, vmap, functionalisation and tracers all show as extra included keys.
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  watched_ = (keys.included_.raw_repr() & ~c10::default_included_set.raw_repr()) != 0;
  // Inference mode and kernels that run below autograd want views that autograd does not track.
  const bool tracks_views = keys.included_.has(c10::DispatchKey::ADInplaceOrView) &&
                            !keys.excluded_.has(c10::DispatchKey::ADInplaceOrView);
  direct_ = direct_route() && !watched_ && !function_mode_ && tracks_views;
}

bool Router::hosted(const Tensor& tensor) const {
  if (function_mode_) return true;
  void* wrapper = wrapper_of(tensor);
  return wrapper != nullptr && host.is_subclass != nullptr && host.is_subclass(wrapper);
}

Route Router::route(const Tensor& tensor) const {
  if (hosted(tensor)) return Route::Host;
  return direct_ && is_plain(tensor) ? Route::Direct : Route::ATen;
}

bool Router::readable(const Tensor& tensor) const { return !watched_ && is_cpu_memory(tensor); }

Tensor call_host(const char* name, c10::ArrayRef<HostArg> args) {
  Tensor result = host.call(name, args);
  if (!result.defined()) fail(ErrorKind::Type, name, ": a tensor subclass did not return a tensor");
  return result;
}

}  // namespace leaf
}  // namespace tensorgrove
