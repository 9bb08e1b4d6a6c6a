#include "tensorgrove/replay/slice_sampler.h"

#include <numeric>

#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/header.h"

namespace tensorgrove::replay {
namespace {

using Layout = SliceOptions::Layout;

SliceOptions checked(SliceOptions options) {
  if (options.num_slices.has_value() == options.slice_len.has_value())
    fail(ErrorKind::Type, "SliceSampler: give either num_slices or slice_len");
  if (options.num_slices.value_or(1) < 1 || options.slice_len.value_or(1) < 1)
    fail(ErrorKind::Value, "SliceSampler: num_slices or slice_len must be positive");
  if (options.counts_slices && !options.slice_len)
    fail(ErrorKind::Type, "SliceSampler: counts_slices needs slice_len");
  if (options.span_left < 0 || options.span_right < 0)
    fail(ErrorKind::Value, "SliceSampler: span must not be negative");
  return options;
}

Array<bool> no_flags(c10::IntArrayRef rows, size_t extra_dims) {
  c10::DimVector sizes(rows);
  sizes.append(extra_dims, 1);
  Array<bool> flags(sizes);
  std::ranges::fill(flags.items, false);
  return flags;
}

/// The flags `stored`, also set at the rows `marked`. If there are none, a column of just those.
Tensor marked_flags(const Value& stored, c10::IntArrayRef rows, std::span<const int64_t> marked) {
  if (!stored.is_tensor()) {
    const Array<bool> flags = no_flags(rows, 1);
    for (const int64_t row : marked) flags.items[row] = true;
    return flags.tensor;
  }
  const Tensor& given = stored.tensor();
  const Array<bool> flags(given.sizes());
  std::ranges::copy(items_of<bool>(readable("sample", given, at::kBool)), flags.items.begin());
  const int64_t width = given.numel() / c10::multiply_integers(rows);
  for (const int64_t row : marked) std::ranges::fill(flags.items.subspan(row * width, width), true);
  if (given.is_cpu() && given.scalar_type() == at::kBool) return flags.tensor;
  return flags.tensor.to(given.options());
}

}  // namespace

SliceSampler::SliceSampler(SliceOptions options)
    : options_(checked(std::move(options))), episodes_(options_.episodes) {}

SliceSampler::SliceSampler(SliceOptions options, PriorityOptions priorities)
    : Sampler(std::move(priorities)),
      options_(checked(std::move(options))),
      episodes_(options_.episodes) {
  if (options_.span_left > 0)
    fail(ErrorKind::Value, "a prioritised slice starts at a row, so it cannot span to the left");
}

int64_t SliceSampler::shortest() const {
  return length_ - std::min(options_.span_right, length_ - 1);
}

void SliceSampler::catch_up(const Ring& ring, int64_t length) {
  Priorities* const prioritised = priorities();
  std::optional<std::vector<int64_t>> changed(std::in_place);
  if (prioritised != nullptr) {
    prioritised->catch_up(ring);
    changed = prioritised->take_changes();
  }
  // An error on the way must leave the choices out of date.
  if (std::exchange(length_, 0) != length) changed.reset();
  const int64_t back =
      prioritised != nullptr ? std::max<int64_t>(length - 1 - options_.span_right, 0) : 1;
  const bool follows =
      episodes_.catch_up(ring, [&](int64_t position, std::span<const int64_t> shortened) {
        if (!changed) return;
        const auto [rows, offset] = episodes_.place_of(position);
        changed->insert(changed->end(), {position, rows[std::max<int64_t>(offset - back, 0)],
                                         shortened.front(), shortened.back()});
      });
  if (!follows || !changed) {
    choices_ = Tree(Tree::Kind::Sum, ring.capacity());
    changed.emplace(ring.size());
    std::iota(changed->begin(), changed->end(), 0);
  }
  length_ = length;
  for (int64_t& row : *changed) {
    const Episodes::Place place = episodes_.place_of(row);
    if (prioritised != nullptr) {
      const bool starts =
          place.remaining() >= shortest() || (!options_.strict_length && place.offset == 0);
      choices_[row] = starts ? prioritised->masses()[row] : 0;
    } else {
      const bool is_long = !options_.strict_length || std::ssize(place.rows) >= length;
      if (ring.lanes > 1) row = ((row % ring.lanes) * ring.length) + (row / ring.lanes);
      choices_[row] = is_long && place.remaining() == 1 ? 1 : 0;
    }
  }
  choices_.update(*changed);
}

void SliceSampler::fail_too_short(const Ring& ring) const {
  int64_t longest = 0;
  for (int64_t row = 0; row < ring.size(); ++row)
    longest = std::max(longest, episodes_.place_of(row).remaining());
  if (longest >= length_) fail(ErrorKind::Runtime, "sample: all slices have a priority of zero");
  fail(ErrorKind::Runtime, "sample: slices of ", length_,
       " steps are longer than every episode in the buffer, of which the longest has ", longest,
       ". Use shorter slices or strict_length=False",
       options_.episodes.joins_fragments
           ? "."
           : ", or fragmented=True if the steps of several episodes take turns.");
}

SliceSampler::Slices SliceSampler::draw_uniformly(const Ring& ring, int64_t count,
                                                  const at::Generator& generator) const {
  std::vector<int64_t> ends(count);
  std::vector<float> fractions(count);
  draw_integers(generator, static_cast<int64_t>(choices_.root()), ends);
  draw_fractions(generator, fractions);
  std::vector<double> ranks(ends.begin(), ends.end());
  choices_.find(ranks, ends);
  Slices slices;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t last = ((ends[i] % ring.length) * ring.lanes) + (ends[i] / ring.length);
    const std::span<const int64_t> rows = episodes_.place_of(last).rows;
    const int64_t length = std::min(length_, std::ssize(rows));
    const int64_t left = std::min(options_.span_left, length - 1);
    const int64_t starts =
        left + std::ssize(rows) - length + 1 + std::min(options_.span_right, length - 1);
    const auto drawn = static_cast<int64_t>(fractions[i] * static_cast<float>(starts));
    const int64_t start = std::min(drawn, starts - 1) - left;
    const int64_t first = std::max<int64_t>(start, 0);
    slices.push_back(rows.subspan(first, std::min(start + length, std::ssize(rows)) - first));
  }
  return slices;
}

SliceSampler::Slices SliceSampler::draw_by_priority(int64_t count,
                                                    const at::Generator& generator) const {
  std::vector<int64_t> starts(count);
  draw_leaves(generator, choices_, starts);
  Slices slices;
  for (const int64_t start : starts) {
    const Episodes::Place place = episodes_.place_of(start);
    slices.push_back(place.rows.subspan(place.offset, std::min(length_, place.remaining())));
  }
  return slices;
}

Draw SliceSampler::sample(const Ring& ring, int64_t batch_size, const at::Generator& generator) {
  const int64_t given = options_.num_slices.value_or(options_.slice_len.value_or(1));
  if (options_.counts_slices) batch_size = numel(Shape{batch_size, given}).expect_int();
  if (batch_size % given != 0) {
    fail(ErrorKind::Runtime, "sample: the batch size ", batch_size, " is not divisible by ",
         options_.num_slices ? "num_slices=" : "slice_len=", given);
  }
  const int64_t count = options_.num_slices ? given : batch_size / given;
  catch_up(ring, batch_size / count);
  if (choices_.root() == 0) fail_too_short(ring);
  const Slices slices = priorities() != nullptr ? draw_by_priority(count, generator)
                                                : draw_uniformly(ring, count, generator);
  Draw draw;
  for (const auto& slice : slices) draw.lengths.push_back(std::ssize(slice));
  const bool pads = options_.layout != Layout::Flat;
  c10::DimVector sizes{pads ? batch_size : std::reduce(draw.lengths.begin(), draw.lengths.end())};
  if (options_.layout == Layout::BatchTime) sizes = {count, length_};
  const Array<int64_t> positions(sizes);
  const Array<int64_t> starts(sizes);
  auto next = positions.items.begin();
  auto next_start = starts.items.begin();
  for (const auto& slice : slices) {
    const int64_t width = pads ? length_ : std::ssize(slice);
    next = std::fill_n(std::ranges::copy(slice, next).out, width - std::ssize(slice), slice.back());
    next_start = std::fill_n(next_start, width, slice.front());
  }
  draw.positions = positions.tensor;
  if (priorities() != nullptr) draw.weights = priorities()->weights(starts.tensor);
  return draw;
}

Tensor SliceSampler::steps_left(const Ring& ring, const Tensor& positions) {
  length_ = 0;
  episodes_.catch_up(ring);
  const Array<int64_t> steps(positions.sizes());
  std::ranges::transform(items_of<int64_t>(positions), steps.items.begin(),
                         [&](int64_t row) { return episodes_.place_of(row).remaining(); });
  return steps.tensor;
}

std::vector<Item> SliceSampler::describe(const Ring& ring, const Draw& draw,
                                         const TensorDict& rows) const {
  const c10::IntArrayRef sizes = draw.positions.sizes();
  const bool pads = options_.layout != Layout::Flat;
  const int64_t width = draw.positions.numel() / std::ssize(draw.lengths);
  const Array<bool> mask = no_flags(sizes, 0);
  std::vector<int64_t> firsts;
  std::vector<int64_t> lasts;
  for (int64_t first = 0; const int64_t length : draw.lengths) {
    firsts.push_back(first);
    lasts.push_back(first + length - 1);
    std::ranges::fill(mask.items.subspan(first, length), true);
    first += pads ? width : length;
  }
  std::vector<Item> info;
  const auto mark = [&](const Path& key, std::span<const int64_t> marked) {
    info.push_back({.path = key, .value = marked_flags(rows.get(key), sizes, marked)});
  };
  if (options_.layout == Layout::BatchTime) {
    info.push_back({.path = options_.slice_end_key, .value = marked_flags({}, sizes, lasts)});
    std::vector<Name> names(rows.dim());
    names[1] = options_.time_dim_name;
    set_names(rows, names);
  } else if (options_.truncated_key) {
    static const Key kDone("done");
    static const Key kTerminated("terminated");
    const Path parent(options_.truncated_key->parent());
    mark(*options_.truncated_key, lasts);
    mark(parent / kDone, lasts);
    mark(parent / kTerminated, {});
  }
  const bool may_be_short =
      !options_.strict_length || options_.span_left > 0 || options_.span_right > 0;
  if (pads && may_be_short) info.push_back({.path = {"collector", "mask"}, .value = mask.tensor});
  if (options_.init_key && rows.contains(*options_.init_key)) mark(*options_.init_key, firsts);
  for (Item& item : Sampler::describe(ring, draw, rows)) info.push_back(std::move(item));
  // As in TorchRL, the index of a slice has a dimension of coordinates even if there is only one.
  if (ring.ndim == 1) {
    c10::DimVector column(sizes);
    column.push_back(1);
    info.back().value = leaf::over(draw.positions.storage(), 0, column, at::kLong);
  }
  return info;
}

}  // namespace tensorgrove::replay
