#pragma once

#include <cstddef>

namespace tensorgrove {

/// The end of an error that a forgotten `batch_size` may have caused. Empty if there is one.
inline const char* batch_size_advice(size_t batch_dims) {
  return batch_dims > 0 ? ""
                        : ". A tensordict does not infer its batch size: pass batch_size=[N] when "
                          "you make it, or call auto_batch_size_().";
}

}  // namespace tensorgrove
