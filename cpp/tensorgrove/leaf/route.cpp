#include "tensorgrove/leaf/route.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <atomic>
#include <cstdlib>

#include "tensorgrove/leaf/devices.h"

namespace tensorgrove {
namespace {

std::atomic<bool>& direct_switch() {
  static std::atomic<bool> enabled = [] {
    const char* setting = std::getenv("TENSORGROVE_DIRECT");
    return setting == nullptr || std::string_view(setting) != "0";
  }();
  return enabled;
}

/// Whether a function mode is on that could change an operation on an existing tensor.
bool has_function_mode() {
  using Modes = at::impl::PythonTorchFunctionTLS;
  if (host.call == nullptr || !at::impl::torch_function_mode_enabled()) return false;
  const c10::SafePyObject& lowest = *Modes::get_stack_at(0);
  return Modes::stack_len() > 1 || leaf::is_device_mode == nullptr ||
         !leaf::is_device_mode(lowest.ptr(&lowest.pyinterpreter()));
}

}  // namespace

bool set_direct_route(bool enabled) { return direct_switch().exchange(enabled); }

bool direct_route() { return direct_switch().load(std::memory_order_relaxed); }

namespace leaf {

Router::Router() : function_mode_(has_function_mode()) {
  // Dispatch modes, vmap, functionalisation and tracers all show as extra included keys.
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  is_intercepted_ = (keys.included_.raw_repr() & ~c10::default_included_set.raw_repr()) != 0;
  // Inference mode and kernels that run below autograd want views that autograd does not track.
  const bool tracks_views = keys.included_.has(c10::DispatchKey::ADInplaceOrView) &&
                            !keys.excluded_.has(c10::DispatchKey::ADInplaceOrView);
  direct_ = direct_route() && !is_intercepted_ && !function_mode_ && tracks_views;
}

bool Router::readable(const Tensor& tensor) const {
  return !is_intercepted_ && is_cpu_memory(tensor);
}

bool Router::fuses(const Tensor& tensor) const {
  // One autograd node for all leaves would tie their backward passes together.
  const bool is_recorded = tensor.requires_grad() && c10::GradMode::is_enabled();
  if (is_intercepted_ || is_recorded || hosted(tensor) || tensor.is_nested()) return false;
  return tensor.layout() == at::kStrided && !tensor._fw_grad(0).defined() &&
         (is_on_accelerator(tensor) || (!direct_route() && is_cpu_memory(tensor) &&
                                        !c10::isReducedFloatingType(tensor.scalar_type())));
}

Tensor call_host(const char* name, c10::ArrayRef<HostArg> args, c10::ArrayRef<Keyword> keywords) {
  Tensors results = host.call(name, args, keywords);
  if (results.empty()) fail(ErrorKind::Type, name, ": a tensor subclass did not return a tensor");
  return std::move(results.front());
}

Tensor with_batch_size(const Tensor& tensor, ShapeRef batch) {
  return is_unbatched(tensor) ? call_host("_with_batch_size", {tensor, batch}) : tensor;
}

}  // namespace leaf
}  // namespace tensorgrove
