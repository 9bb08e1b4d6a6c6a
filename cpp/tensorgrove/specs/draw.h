#pragma once

#include <cstdint>
#include <span>

/// The direct route of sampling. It takes from torch's default CPU generator exactly what the ATen
/// operator in each comment would, so a seed gives the same values on either route.
namespace tensorgrove::draw {

/// `torch.randint(choices, ...)`
void integers(int64_t choices, std::span<int64_t> out);

/// `torch.rand(...)`
void uniform(std::span<float> out);
void uniform(std::span<double> out);

}  // namespace tensorgrove::draw
