#include "tensorgrove/env/seed.h"

#include <array>
#include <bit>
#include <cstddef>

namespace tensorgrove {
namespace {

using Wide = unsigned __int128;

/// The multiplicative hash of O'Neill's seed_seq_fe, whose factor moves on with every word.
struct Hash {
  uint32_t factor;
  uint32_t growth;

  uint32_t operator()(uint32_t word) {
    word ^= factor;
    factor *= growth;
    word *= factor;
    return word ^ (word >> 16U);
  }
};

/// The 256 bits that NumPy's SeedSequence derives from `seed`.
std::array<uint64_t, 4> spread(uint64_t seed) {
  std::array<uint32_t, 4> pool{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32U)};
  Hash absorb{.factor = 0x43b0d7e5, .growth = 0x931e8875};
  for (uint32_t& word : pool) word = absorb(word);
  for (const uint32_t& source : pool) {
    for (uint32_t& target : pool) {
      if (&source == &target) continue;
      target = (0xca01f9ddU * target) - (0x4973f715U * absorb(source));
      target ^= target >> 16U;
    }
  }
  Hash emit{.factor = 0x8b51f9dd, .growth = 0x58f38ded};
  std::array<uint64_t, 4> bits{};
  for (size_t i = 0; i < 8; ++i) bits[i / 2] |= uint64_t{emit(pool[i % 4])} << (32 * (i % 2));
  return bits;
}

Wide join(uint64_t high, uint64_t low) { return (Wide{high} << 64U) | low; }

/// The first output of PCG64 (XSL-RR 128/64).
uint64_t first_draw(const std::array<uint64_t, 4>& bits) {
  const Wide multiplier = join(0x2360ed051fc65da4, 0x4385df649fccf645);
  const Wide increment = (join(bits[2], bits[3]) << 1U) | 1U;
  Wide state = increment + join(bits[0], bits[1]);
  for (int step = 0; step < 2; ++step) state = (state * multiplier) + increment;
  return std::rotr(static_cast<uint64_t>(state >> 64U) ^ static_cast<uint64_t>(state),
                   static_cast<int>(state >> 122U));
}

}  // namespace

uint64_t next_seed(uint64_t seed) {
  return __builtin_bswap64(first_draw(spread(seed))) % UINT32_MAX;
}

}  // namespace tensorgrove
