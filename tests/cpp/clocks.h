#pragma once

#include "support.h"

namespace tensorgrove {

/// Row `i` counts its steps, always in the same buffer, and ends after `lengths[i]` of them.
class Clocks : public Env {
 public:
  explicit Clocks(std::initializer_list<int64_t> lengths)
      : Env({.batch_size = {std::ssize(lengths)}}),
        lengths_(positions(lengths).unsqueeze(1)),
        time_(at::zeros(lengths_.sizes())) {
    specs().set(Role::Observation, composite({{"time", unbounded(time_.sizes())}}, batch_size()));
    specs().set(Role::Action, bounded(-1, 1, time_.sizes()));
  }

  uint64_t seed = 0;

 protected:
  TensorDict on_reset(const TensorDict& input, const ResetOptions& /*options*/) override {
    input.defined() && input.contains("_reset") ? time_.masked_fill_(input.tensor("_reset"), 0)
                                                : time_.zero_();
    return make_tensordict({{"time", time_}}, {time_.size(0)});
  }

  TensorDict on_step(const TensorDict& input) override {
    time_.add_(1);
    return make_tensordict({{"time", time_},
                            {"reward", input.tensor("action").squeeze(1)},
                            {"terminated", time_.ge(lengths_)}},
                           {time_.size(0)});
  }

  void on_seed(uint64_t value) override { seed = value; }

 private:
  Tensor lengths_;
  Tensor time_;
};

inline Sizes values_of(const TensorDict& td, const Path& key) {
  const Tensor flat = td.tensor(key).to(at::kLong).flatten().contiguous();
  return {flat.const_data_ptr<int64_t>(), flat.const_data_ptr<int64_t>() + flat.numel()};
}

}  // namespace tensorgrove
