#include "tensorgrove/replay/unrecorded.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

TORCH_LIBRARY(tensorgrove_replay, library) {
  library.def("use_buffer() -> ()", [] {});
}

namespace tensorgrove::replay {

void prevent_capture() {
  // This is `capture::kRecordingKey`.
  if (!c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::DeferredInit)) return;
  torch::jit::Stack nothing;
  c10::Dispatcher::singleton()
      .findSchemaOrThrow("tensorgrove_replay::use_buffer", "")
      .callBoxed(nothing);
}

}  // namespace tensorgrove::replay
