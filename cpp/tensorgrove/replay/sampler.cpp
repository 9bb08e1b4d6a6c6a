#include "tensorgrove/replay/sampler.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/DistributionsHelper.h>
#include <ATen/ops/randperm_ops.h>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/replay/state.h"

namespace tensorgrove::replay {
namespace {

template <class Number, class Distribution>
void fill(const at::Generator& generator, std::span<Number> out, Distribution distribution) {
  auto* source = at::check_generator<at::CPUGeneratorImpl>(generator);
  const std::scoped_lock lock(source->mutex_);
  for (Number& number : out) number = distribution(source);
}

}  // namespace

void draw_integers(const at::Generator& generator, int64_t end, std::span<int64_t> out) {
  fill(generator, out, at::uniform_int_from_to_distribution<int64_t>(end, 0));
}

void draw_fractions(const at::Generator& generator, std::span<float> out) {
  fill(generator, out, at::uniform_real_distribution<float>(0, 1));
}

void draw_leaves(const at::Generator& generator, const Tree& masses, std::span<int64_t> out) {
  if (!(masses.root() > 0) || std::isinf(masses.root()))
    fail(ErrorKind::Runtime, "sample: the priorities of the rows add up to ", masses.root());
  std::vector<double> points(out.size());
  fill(generator, std::span(points), at::uniform_real_distribution<double>(0, masses.root()));
  masses.find(points, out);
}

std::vector<Item> Sampler::describe(const Ring& ring, const Draw& draw,
                                    const TensorDict& /*rows*/) const {
  static const Key kIndex("index");
  static const Key kWeight("priority_weight");
  std::vector<Item> info;
  if (draw.weights.defined()) info.push_back({.path = kWeight, .value = draw.weights});
  info.push_back({.path = kIndex, .value = ring.index_of(draw.positions)});
  return info;
}

void include_info(const TensorDict& rows, c10::ArrayRef<Item> info, size_t drawn_dims) {
  if (rows->header.tag.schema() != nullptr) return;
  // The info is in ordinary memory, which is read before a copy to a device returns.
  const NonBlocking non_blocking(rows->header.device && is_accelerator(*rows->header.device));
  for (const auto& [path, value] : info) {
    Tensor tensor = value.tensor();
    if (rows.dim() > drawn_dims) {
      const Shape shape = concat(rows.batch_size(), tensor.sym_sizes().slice(drawn_dims));
      for (size_t dim = drawn_dims; dim < rows.dim(); ++dim)
        tensor = tensor.unsqueeze(static_cast<int64_t>(dim));
      tensor = tensor.expand_symint(shape);
    }
    set(rows, path, tensor);
  }
}

TensorDict Sampler::state(const Ring& ring) {
  if (!priorities_) return make_node({});
  priorities_->catch_up(ring);
  return priorities_->state(ring);
}

std::function<void(const Ring&)> Sampler::loader(const TensorDict& state, int64_t size) {
  if (priorities_ && state.contains("priorities")) return priorities_->loader(state, size);
  return [](const Ring& /*ring*/) {};
}

void Sampler::serve(int64_t storage_id) {
  if (served_ != 0 && served_ != storage_id)
    fail(ErrorKind::Value, "this sampler serves another storage. Make one for each.");
  served_ = storage_id;
}

Draw RandomSampler::sample(const Ring& ring, int64_t batch_size, const at::Generator& generator) {
  const Array<int64_t> positions({batch_size});
  draw_integers(generator, ring.filled, positions.items);
  for (size_t dim = 1; dim < ring.ndim; ++dim) {
    const int64_t size = length_of("sample", ring.data, dim);
    std::vector<int64_t> lanes(batch_size);
    draw_integers(generator, size, lanes);
    for (size_t i = 0; i < lanes.size(); ++i)
      positions.items[i] = (positions.items[i] * size) + lanes[i];
  }
  return {.positions = positions.tensor};
}

bool SamplerWithoutReplacement::is_in_pass(const Ring& ring) const {
  return order_.defined() && size_ == ring.size() && epoch_ == ring.epoch;
}

void SamplerWithoutReplacement::start_pass(const Ring& ring, const at::Generator& generator) {
  const auto options = at::TensorOptions(at::kLong).device(at::kCPU);
  const Tensor order = options_.shuffle ? aten::make<at::_ops::randperm_generator>(
                                              options, SymInt(ring.size()), generator)
                                        : ring.positions(0, ring.filled);
  order_ = readable("sample", order, at::kLong);
  drawn_ = 0;
  size_ = ring.size();
  epoch_ = ring.epoch;
}

Draw SamplerWithoutReplacement::sample(const Ring& ring, int64_t batch_size,
                                       const at::Generator& generator) {
  if (options_.drop_last && batch_size > ring.size()) {
    fail(ErrorKind::Value, "sample: with drop_last, the ", ring.size(),
         " rows give no batch of size ", batch_size);
  }
  const auto is_used_up = [&] {
    return order_.numel() - drawn_ < (options_.drop_last ? batch_size : 1);
  };
  if (!is_in_pass(ring) || is_used_up()) start_pass(ring, generator);
  const Array<int64_t> positions({std::min(batch_size, order_.numel() - drawn_)});
  std::ranges::copy(items_of<int64_t>(order_).subspan(drawn_, positions.items.size()),
                    positions.items.begin());
  drawn_ += std::ssize(positions.items);
  ran_out_ = is_used_up();
  if (ran_out_) start_pass(ring, generator);
  return {.positions = positions.tensor};
}

TensorDict SamplerWithoutReplacement::state(const Ring& ring) {
  if (!is_in_pass(ring)) return make_node({});
  return make_tensordict({{"remaining", order_.slice(0, drawn_)}}, {});
}

std::function<void(const Ring&)> SamplerWithoutReplacement::loader(const TensorDict& state,
                                                                   int64_t size) {
  Tensor order;
  if (state.contains("remaining")) {
    order = saved_tensor(state, "remaining", at::kLong, 1).clone();
    for (const int64_t position : items_of<int64_t>(order)) {
      if (position < 0 || position >= size)
        fail(ErrorKind::Value, "the saved pass has row ", position, ", but there are ", size);
    }
  }
  return [this, order](const Ring& ring) {
    order_ = order;
    drawn_ = 0;
    size_ = ring.size();
    epoch_ = ring.epoch;
    ran_out_ = false;
  };
}

Draw PrioritizedSampler::sample(const Ring& ring, int64_t batch_size,
                                const at::Generator& generator) {
  priorities()->catch_up(ring);
  const Array<int64_t> positions({batch_size});
  draw_leaves(generator, priorities()->masses(), positions.items);
  return {.positions = positions.tensor, .weights = priorities()->weights(positions.tensor)};
}

}  // namespace tensorgrove::replay
