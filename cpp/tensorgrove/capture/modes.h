#pragma once

#include <c10/core/DispatchKeySet.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace tensorgrove {

/// Turns capture on or off for the process, and returns the previous setting. It starts on, unless
/// the environment variable TENSORGROVE_CAPTURE is 0. Results are the same either way.
bool set_capture(bool enabled);

namespace capture {

/// The dispatch key under which calls are recorded. torch reserves it for libraries, and leaves it
/// out while `torch.tensor` fills a new tensor by hand.
inline constexpr c10::DispatchKey kRecordingKey = c10::DispatchKey::DeferredInit;

/// The refusal of a call whose results a caller may want to differentiate.
inline constexpr std::string_view kNeedsGradients =
    "it computes gradients, and updates no parameter. If none are needed, use torch.no_grad() or "
    "detach its results";

/// Whether this thread is recording. Code must then reach values through operators only.
bool is_recording();

/// The settings of this thread and of the process that decide what operators compute.
struct Modes {
  Modes();
  bool operator==(const Modes&) const = default;

  /// Why nothing can be captured under them, or else an empty text.
  std::string_view obstacle() const;

  c10::DispatchKeySet included, excluded;
  bool is_enabled, has_gradients, has_function_mode, detects_anomalies, uses_mkldnn;
  uint8_t default_dtype, matmul_precision;
  /// Those of `tensorgrove::settings`.
  std::array<bool, 4> switches;
};

}  // namespace capture
}  // namespace tensorgrove
