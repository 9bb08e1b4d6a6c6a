// The container operations on inputs that nothing was tuned to, each beside the obvious loop over
// the leaves. Both sides must give the same values. With any argument, that is all that is done.

#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randperm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <iomanip>
#include <iostream>

#include "tensorgrove/ops/compare.h"
#include "tensorgrove/ops/create.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/pad.h"
#include "tensorgrove/ops/pointwise.h"
#include "tensorgrove/ops/rearrange.h"
#include "tensorgrove/ops/rebatch.h"
#include "tensorgrove/ops/reduce.h"

namespace {

using namespace tensorgrove;

struct Input {
  const char* name;
  int64_t rows;
  int64_t leaves = 7;
  bool is_strided = false;
  bool has_gradients = false;
};

constexpr int64_t kColumns = 3;

/// The batch size is [rows, kColumns]. The leaves differ in width, rank, dtype and depth.
TensorDict container(const Input& input) {
  TensorDict td = make_tensordict({}, {input.rows, kColumns});
  for (int64_t at = 0; at < input.leaves; ++at) {
    const int64_t width = 1 + (at * 5 % 13);
    Tensor leaf = input.is_strided ? at::rand({width, kColumns, input.rows}).permute({2, 1, 0})
                                   : at::rand({input.rows, kColumns, width});
    if (width == 1) leaf = leaf.squeeze(-1);
    if (at % 3 == 1) leaf = leaf.to(at::kDouble);
    const std::string name = "leaf " + std::to_string(at);
    set(td, at < input.leaves / 2 ? Path(name) : Path{"a", "b", name},
        leaf.requires_grad_(input.has_gradients));
  }
  return td;
}

struct Data {
  TensorDict td, other;
  Tensor positions = at::randperm(td.batch_size()[0].expect_int(), at::kLong).slice(0, 0, {}, 3);
  Tensor mask = at::rand({td.batch_size()[0].expect_int(), kColumns}).lt(0.4);
  Tensor picks = at::rand({td.batch_size()[0].expect_int(), 2}).mul(kColumns).to(at::kLong);
  TensorDict picked = clone(index(other, {positions}));
  std::vector<Tensor> leaves = tensors_of(td), others = tensors_of(other),
                      picked_leaves = tensors_of(picked);
};

/// `batched`, with a dimension for each of `leaf`'s features.
Tensor like(const Tensor& batched, const Tensor& leaf) {
  return leaf.dim() > 2 ? batched.unsqueeze(-1) : batched;
}

struct Work {
  const char* name;
  std::function<TensorDict(const Data&)> whole;
  /// Gets a leaf of `td` and its position.
  std::function<Tensor(const Data&, const Tensor&, size_t)> each;
  bool writes = false;
};

// clang-format off
#define WORK(name, whole, each, ...) \
  {name, [](const Data& d) -> TensorDict { return whole; }, \
   []([[maybe_unused]] const Data& d, const Tensor& x, [[maybe_unused]] size_t at) -> Tensor { return each; } __VA_OPT__(,) __VA_ARGS__}

std::vector<Work> works() {
  return {
    WORK("row", index(d.td, {-2}), x.select(0, -2)),
    WORK("column", index(d.td, {Slice(), 1}), x.select(1, 1)),
    WORK("slice with a step", index(d.td, {Slice{.start = 1, .step = 2}}), x.slice(0, 1, {}, 2)),
    WORK("rows", index(d.td, {d.positions}), x.index_select(0, d.positions)),
    WORK("mask", index(d.td, {d.mask}), x.index({d.mask})),
    WORK("index_select", index_select(d.td, 0, d.positions), x.index_select(0, d.positions)),
    WORK("gather", gather(d.td, 1, d.picks), x.take_along_dim(like(d.picks, x), 1)),
    WORK("chunk", chunk(d.td, 4).back(), x.chunk(4).back()),
    WORK("unbind", unbind(d.td, 1).back(), x.unbind(1).back()),
    WORK("flatten", flatten(d.td), x.flatten(0, 1)),
    WORK("transpose", transpose(d.td, 0, 1), x.transpose(0, 1)),
    WORK("unsqueeze", unsqueeze(d.td, 1), x.unsqueeze(1)),
    WORK("clone", clone(d.td), x.clone()),
    WORK("contiguous", contiguous(transpose(d.td, 0, 1)), x.transpose(0, 1).contiguous()),
    WORK("detach", detach(d.td), x.detach()),
    WORK("to half", to(d.td, {.dtype = at::kHalf}), x.to(at::kHalf)),
    WORK("zeros_like", zeros_like(d.td), at::zeros_like(x)),
    WORK("stack", stack({d.td, d.other}), at::stack({x, d.others[at]})),
    WORK("stack last", stack({d.td, d.other}, 2), at::stack({x, d.others[at]}, 2)),
    WORK("cat", cat({d.td, d.other}), at::cat({x, d.others[at]})),
    WORK("cat last", cat({d.td, d.other}, 1), at::cat({x, d.others[at]}, 1)),
    WORK("flip", flip(d.td, {0}), x.flip(0)),
    WORK("roll", roll(d.td, {2}, {0}), x.roll(2, 0)),
    WORK("repeat", repeat(d.td, {2, 1}), x.dim() > 2 ? x.repeat({2, 1, 1}) : x.repeat({2, 1})),
    WORK("pad", pad(d.td, {0, 2}), x.dim() > 2 ? at::constant_pad_nd(x, {0, 0, 0, 0, 0, 2}) : at::constant_pad_nd(x, {0, 0, 0, 2})),
    WORK("add", d.td + d.other, x.add(d.others[at])),
    WORK("multiply by a number", d.td * 0.5, x.mul(0.5)),
    WORK("multiply by a mask", d.td * d.mask, x.mul(like(d.mask, x))),
    WORK("exp", exp(d.td), x.exp()),
    WORK("lerp", lerp(d.td, d.other, 0.25), x.lerp(d.others[at], 0.25)),
    WORK("less", d.td < d.other, x.lt(d.others[at])),
    WORK("where", where(d.mask, d.td, d.other), at::where(like(d.mask, x), x, d.others[at])),
    WORK("masked_fill", masked_fill(d.td, d.mask, 0), x.masked_fill(like(d.mask, x), 0)),
    WORK("sum", sum(d.td), x.sum()),
    WORK("mean of rows", mean(d.td, {0}), x.mean(0)),
    WORK("max of columns", max(d.td, 1).values, std::get<0>(x.max(1))),
    WORK("softmax", softmax(d.td, 1), x.softmax(1)),
    WORK("update_", update_(d.td, d.other), x.copy_(d.others[at]), true),
    WORK("write rows", (assign(d.td, {d.positions}, d.picked), d.td), x.index_copy_(0, d.positions, d.picked_leaves[at]), true),
    WORK("masked_fill_", masked_fill_(d.td, d.mask, 1), x.masked_fill_(like(d.mask, x), 1), true),
    WORK("maximum_", maximum_(d.td, d.other), x.clamp_min_(d.others[at]), true),
    WORK("multiply in place", mul_(d.td, 1.0), x.mul_(1.0), true),
    WORK("zero_", zero_(d.td), x.zero_(), true),
  };
}
// clang-format on

std::vector<Tensor> by_hand(const Work& work, const Data& data) {
  std::vector<Tensor> results;
  results.reserve(data.leaves.size());
  for (const Tensor& leaf : data.leaves) results.push_back(work.each(data, leaf, results.size()));
  return results;
}

bool sides_agree(const Work& work, const Input& input) {
  const Data ours{container(input), container(input)};
  Data theirs = ours;
  theirs.leaves = tensors_of(clone(ours.td));
  const at::AutoGradMode mode(!work.writes);
  return std::ranges::equal(
      tensors_of(work.whole(ours)), by_hand(work, theirs),
      [](const Tensor& a, const Tensor& b) { return a.sizes() == b.sizes() && a.allclose(b); });
}

/// Seconds a call, over a millisecond or more.
double lap(const std::function<void()>& call) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  for (int count = 1;; ++count) {
    call();
    const std::chrono::duration<double> spent = Clock::now() - start;
    if (spent.count() > 1e-3) return spent.count() / count;
  }
}

double speed_up(const Work& work, const Input& input) {
  const Data data{container(input), container(input)};
  const at::AutoGradMode mode(!work.writes);
  double ours = 1;
  double theirs = 1;
  for (int round = 0; round < 9; ++round) {
    ours = std::min(ours, lap([&] { work.whole(data); }));
    theirs = std::min(theirs, lap([&] { by_hand(work, data); }));
  }
  return theirs / ours;
}

}  // namespace

int main(int count, char** /*arguments*/) try {
  at::set_num_threads(1);
  const std::vector<Input> inputs{
      {"7 rows", 7},           {"150 leaves", 11, 150},   {"333 rows", 333},
      {"10,007 rows", 10'007}, {"Strided", 333, 7, true}, {"Gradients", 7, 7, false, true}};
  std::cout << "\nC++, speed-ups over a loop of ATen calls\n\n| Work |";
  for (const Input& input : inputs) std::cout << ' ' << input.name << " |";
  std::cout << "\n| --- |";
  for (size_t at = 0; at < inputs.size(); ++at) std::cout << " --- |";
  std::cout << std::fixed << std::setprecision(2);
  for (const Work& work : works()) {
    std::cout << "\n| " << work.name << " |";
    for (const Input& input : inputs) {
      if (!sides_agree(work, input)) {
        std::cerr << '\n' << work.name << " differs from the loop: " << input.name << '\n';
        return 1;
      }
      if (count == 1) std::cout << ' ' << speed_up(work, input) << " |";
    }
  }
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
