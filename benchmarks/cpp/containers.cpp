// The container operations of containers.py with no Python, each beside the same work done leaf by
// leaf through ATen, and the limits that they cannot pass.

#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <benchmark/benchmark.h>

#include <cstring>

#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rebatch.h"
#include "tensorgrove/ops/rekey.h"

namespace {

using namespace tensorgrove;

constexpr int64_t kBatch = 256;

TensorDict level(const Key& last, int64_t width) {
  return make_tensordict({{"observation", at::randn({kBatch, 17})},
                          {"done", at::zeros({kBatch, 1}, at::kBool)},
                          {"step", at::arange(kBatch)},
                          {last, at::randn({kBatch, width})}},
                         {kBatch});
}

std::vector<TensorDict> cloned(std::vector<TensorDict> parts) {
  for (TensorDict& part : parts) part = clone(part);
  return parts;
}

/// For each leaf, that tensor of every part.
std::vector<std::vector<Tensor>> columns_of(const std::vector<TensorDict>& parts) {
  std::vector<std::vector<Tensor>> columns(tensors_of(parts.front()).size());
  for (const TensorDict& part : parts) {
    size_t at = 0;
    for (const Tensor& tensor : tensors_of(part)) columns[at++].push_back(tensor);
  }
  return columns;
}

/// 8 leaves in 2 levels. With gradients, all are floats that need them.
TensorDict two_levels(bool has_gradients) {
  const TensorDict td = set(level("action", 6), "next", level("reward", 1));
  for (const Item& item : has_gradients ? leaves(td) : std::vector<Item>())
    set(td, item.path, item.value.tensor().to(at::kFloat).requires_grad_());
  return td;
}

/// A container, and what the operations take.
struct Data {
  TensorDict td;
  std::vector<Item> entries = leaves(td);
  std::vector<Tensor> tensors = tensors_of(td);
  std::vector<Path> keys{"action", {"next", "reward"}};
  Tensor action = td.tensor("action");
  Tensor positions = at::randint(kBatch, {32}, at::kLong);
  std::vector<TensorDict> rows = cloned(unbind(narrow(td, 0, 0, 100), 0));
  std::vector<TensorDict> quarters = cloned(chunk(td, 4));
  std::vector<std::vector<Tensor>> row_columns = columns_of(rows);
  std::vector<std::vector<Tensor>> quarter_columns = columns_of(quarters);
  std::vector<std::byte> scratch = std::vector<std::byte>(size_t{64} << 10U);
};

template <class Work>
void time(benchmark::State& state, bool has_gradients, const Work& work) {
  at::set_num_threads(1);
  Data data{two_levels(has_gradients)};
  for ([[maybe_unused]] const auto lap : state) benchmark::DoNotOptimize(work(data));
}

/// `work` for each leaf. As in a container, the results live until the last is made.
template <class Work>
auto each_leaf(const Work& work) {
  return [work](Data& data) {
    c10::SmallVector<decltype(work(data, 0)), 8> results;
    for (size_t at = 0; at < data.tensors.size(); ++at) results.push_back(work(data, at));
    return results.size();
  };
}

template <class Work>
void container(benchmark::State& state, const Work& work) {
  time(state, state.range() != 0, work);
}

template <class Work>
void aten(benchmark::State& state, const Work& work) {
  container(state, each_leaf(work));
}

template <class Work>
void limit(benchmark::State& state, const Work& work) {
  time(state, false, each_leaf(work));
}

void plain(benchmark::internal::Benchmark* run) { run->ArgName("gradients")->Arg(0); }
void with_gradients_too(benchmark::internal::Benchmark* run) { plain(run->Arg(1)); }

// clang-format off
BENCHMARK_CAPTURE(container, construct, [](Data& d) { auto entries = d.entries; return make_tensordict(entries, {.batch = {kBatch}}); })->Apply(plain);
BENCHMARK_CAPTURE(container, get, [](Data& d) { return d.td.tensor(d.keys[0]); })->Apply(plain);
BENCHMARK_CAPTURE(container, set, [](Data& d) { return set(d.td, d.keys[0], d.action); })->Apply(plain);
BENCHMARK_CAPTURE(container, select, [](Data& d) { return select(d.td, d.keys); })->Apply(plain);
BENCHMARK_CAPTURE(container, row, [](Data& d) { return index(d.td, {3}); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(aten, row, [](Data& d, size_t at) { return d.tensors[at].select(0, 3); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(container, slice, [](Data& d) { return index(d.td, {Slice{.start = 16, .stop = 48}}); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(aten, slice, [](Data& d, size_t at) { return d.tensors[at].slice(0, 16, 48); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(container, gather, [](Data& d) { return index(d.td, {d.positions}); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(aten, gather, [](Data& d, size_t at) { return d.tensors[at].index_select(0, d.positions); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(container, write_row, [](Data& d) { assign(d.td, {3}, d.rows[0]); return 0; })->Apply(plain);
BENCHMARK_CAPTURE(aten, write_row, [](Data& d, size_t at) { return d.tensors[at].select(0, 3).copy_(d.row_columns[at][0]); })->Apply(plain);
BENCHMARK_CAPTURE(container, clone, [](Data& d) { return clone(d.td); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(aten, clone, [](Data& d, size_t at) { return d.tensors[at].clone(); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(container, reshape, [](Data& d) { return reshape(d.td, {16, 16}); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(aten, reshape, [](Data& d, size_t at) { return d.tensors[at].unflatten(0, {16, 16}); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(container, unbind, [](Data& d) { return unbind(d.td, 0); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(aten, unbind, [](Data& d, size_t at) { return d.tensors[at].unbind(0); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(container, stack, [](Data& d) { return stack(d.rows, 0); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(aten, stack, [](Data& d, size_t at) { return at::stack(d.row_columns[at]); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(container, cat, [](Data& d) { return cat(d.quarters, 0); })->Apply(with_gradients_too);
BENCHMARK_CAPTURE(aten, cat, [](Data& d, size_t at) { return at::cat(d.quarter_columns[at]); })->Apply(with_gradients_too);

// What a result needs whatever holds it: 8 views that autograd tracks, 8 new tensors, or the bytes.
BENCHMARK_CAPTURE(limit, views, [row = Layout::contiguous({1})](Data& d, size_t at) { return leaf::make_view(d.tensors[at], row); });
BENCHMARK_CAPTURE(limit, new_tensors, [](Data& d, size_t at) { return leaf::allocate(d.tensors[at].sizes(), d.tensors[at].scalar_type()); });
BENCHMARK_CAPTURE(limit, memcpy, [](Data& d, size_t at) { return std::memcpy(d.scratch.data(), leaf::bytes(d.tensors[at]), d.tensors[at].nbytes()); });
// clang-format on

}  // namespace
