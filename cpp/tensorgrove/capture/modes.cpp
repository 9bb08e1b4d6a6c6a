#include "tensorgrove/capture/modes.h"

#include <ATen/Context.h>
#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include <atomic>
#include <cstdlib>

#include "tensorgrove/core/settings.h"
#include "tensorgrove/leaf/route.h"

namespace tensorgrove {
namespace {

std::atomic<bool>& capture_switch() {
  static std::atomic<bool> enabled = [] {
    const char* setting = std::getenv("TENSORGROVE_CAPTURE");
    return setting == nullptr || std::string_view(setting) != "0";
  }();
  return enabled;
}

}  // namespace

bool set_capture(bool enabled) { return capture_switch().exchange(enabled); }

namespace capture {

bool is_recording() { return c10::impl::tls_is_dispatch_key_included(kRecordingKey); }

Modes::Modes()
    : is_enabled(capture_switch().load(std::memory_order_relaxed) && direct_route()),
      has_gradients(c10::GradMode::is_enabled()),
      has_function_mode(at::impl::torch_function_mode_enabled()),
      detects_anomalies(torch::autograd::AnomalyMode::is_enabled()),
      uses_mkldnn(at::globalContext().userEnabledMkldnn()),
      default_dtype(static_cast<uint8_t>(c10::get_default_dtype_as_scalartype())),
      matmul_precision(static_cast<uint8_t>(
          at::globalContext().float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL))),
      switches{settings.capture_non_tensor_stack, settings.list_to_stack, settings.lazy_legacy,
               settings.get_defaults_to_none} {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  included = keys.included_;
  excluded = keys.excluded_;
}

std::string_view Modes::obstacle() const {
  if (!is_enabled) return "capture or the direct route is turned off";
  if (!excluded.has(c10::DispatchKey::AutocastCPU)) return "autocast is on";
  if (detects_anomalies) return "anomaly detection is on";
  if (has_function_mode || !c10::default_included_set.add(kRecordingKey).isSupersetOf(included))
    return "a mode, a tracer or vmap is active";
  return {};
}

}  // namespace capture
}  // namespace tensorgrove
