#include "tensorgrove/specs/draw.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/DistributionsHelper.h>

#include <mutex>

namespace tensorgrove::draw {
namespace {

template <class Number, class Distribution>
void fill(std::span<Number> out, Distribution distribution) {
  auto* generator = at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
  const std::scoped_lock lock(generator->mutex_);
  for (Number& number : out) number = distribution(generator);
}

}  // namespace

void integers(int64_t choices, std::span<int64_t> out) {
  fill(out, at::uniform_int_from_to_distribution<int64_t>(choices, 0));
}

void uniform(std::span<float> out) { fill(out, at::uniform_real_distribution<float>(0, 1)); }

void uniform(std::span<double> out) { fill(out, at::uniform_real_distribution<double>(0, 1)); }

}  // namespace tensorgrove::draw
