#pragma once

#include "envs/adapters/codec.h"

namespace tensorgrove::python {

/// How the values of a simulator with Gymnasium's interface map to entries.
struct GymMapping {
  Codec action;
  /// Absent when only pixels are wanted.
  std::optional<Codec> observation;
  std::optional<Codec> pixels;
  c10::DimVector reward_shape;
  int64_t frame_skip = 1;

  /// The leaves of the observation, and then of the pixels.
  std::vector<Codec::Leaf> observed() const;
};

/// Resets `simulator` into the slots, and returns its info. `arguments` is null or a dict.
nb::object reset_gym(nb::handle simulator, const GymMapping& mapping, nb::handle arguments,
                     Slots observations);

/// Steps it, `frame_skip` times unless the episode ends, and sets `info` to the last one.
Outcome step_gym(nb::handle simulator, const GymMapping& mapping, Slots actions, Slots observations,
                 float* reward, nb::object& info);

}  // namespace tensorgrove::python
