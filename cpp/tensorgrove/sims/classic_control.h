#pragma once

#include <memory>
#include <string_view>

#include "tensorgrove/sims/simulator.h"

/// Gymnasium's classic control tasks, with its constants, time limits and order of state.
namespace tensorgrove::native {

/// "Acrobot-v1", "CartPole-v1" and so on.
std::vector<std::string_view> classic_control_names();

/// Null if there is no such task.
std::unique_ptr<Simulator> classic_control(std::string_view name,
                                           Instructions instructions = Instructions::Widest);

}  // namespace tensorgrove::native
