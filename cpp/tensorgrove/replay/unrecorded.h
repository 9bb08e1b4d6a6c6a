#pragma once

namespace tensorgrove::replay {

/// A replay of recorded operators would not change a buffer, and would draw the same rows for ever.
/// So if this thread is recording for capture, this calls an operator that capture refuses.
void prevent_capture();

}  // namespace tensorgrove::replay
