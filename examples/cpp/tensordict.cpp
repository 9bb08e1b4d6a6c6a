// Builds a TensorDict, indexes it and computes with it, with no Python in the process.

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <iostream>

#include "tensorgrove/tensorgrove.h"

namespace tg = tensorgrove;

int main() try {
  const tg::TensorDict td = tg::make_tensordict(
      {{"observation", at::arange(12.0).view({4, 3})}, {{"next", "reward"}, at::zeros({4, 1})}},
      {4});
  std::cout << td << '\n';

  const tg::TensorDict window = td[tg::Slice{.start = 1, .stop = 3}];
  tg::assign(window, {0}, at::Scalar(-1));  // a view, so this writes row 1 of `td`

  const tg::TensorDict picked = td[at::tensor({3, 1}, at::kLong)];
  std::cout << picked << '\n';
  std::cout << "rewards: " << picked[{"next", "reward"}].sum().item<double>() << '\n';
  std::cout << tg::stack({td, td}, 1) << '\n';

  tg::TensorDict centred = 2 * td;
  centred -= tg::mean(centred, 0);
  std::cout << centred["observation"] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
