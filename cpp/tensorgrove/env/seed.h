#pragma once

#include <cstdint>

namespace tensorgrove {

/// The seed that follows `seed` in a chain of environments. It is TorchRL's: eight bytes from
/// NumPy's `default_rng(seed)`, read big-endian, modulo 2^32 - 1.
uint64_t next_seed(uint64_t seed);

}  // namespace tensorgrove
