#include "tensorgrove/transforms/vec_norm.h"

#include <ATen/core/List.h>
#include <c10/core/DefaultDtype.h>

#include <chrono>
#include <cmath>
#include <thread>

#include "tensorgrove/env/done.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/transforms/mapping.h"
#include "tensorgrove/transforms/timeline.h"

namespace tensorgrove::transforms {
namespace {

constexpr const char* kName = "VecNorm";

/// Keeps other processes off shared statistics while it lives.
class Turn {
 public:
  explicit Turn(const Tensor& word)
      : word_(word.defined() ? word.mutable_data_ptr<int32_t>() : nullptr) {
    if (word_ == nullptr) return;
    // A holder that takes this long has been killed.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    while (std::atomic_ref(*word_).exchange(1) != 0 && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::microseconds(1));
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (word_ != nullptr) std::atomic_ref(*word_).store(0);
  }

 private:
  int32_t* word_;
};

Tensor as_real(const Tensor& value) {
  return value.is_floating_point() ? value : value.to(c10::get_default_dtype_as_scalartype());
}

/// The sum over all but the last `rank` dimensions.
Tensor summed_to(const Tensor& value, int64_t rank) {
  return value.dim() > rank ? value.flatten(0, value.dim() - rank - 1).sum(0) : value;
}

}  // namespace

VecNorm::VecNorm(const TransformKeys& keys, VecNormOptions options)
    : keys_(keys.paired(kName)), options_(std::move(options)) {
  if (!(options_.decay > 0 && options_.decay <= 1))
    fail(ErrorKind::Value, kName, ": decay must be above 0 and at most 1, got ", options_.decay);
  if (!options_.shapes.empty() && options_.shapes.size() != keys_.in.size())
    fail(ErrorKind::Value, kName, ": there must be a shape for each of the in_keys");
  if (const Tensor& turn = options_.turn;
      turn.defined() && (!turn.is_cpu() || turn.scalar_type() != at::kInt || turn.numel() != 1))
    fail(ErrorKind::Type, kName, ": processes take turns by one int32 on the CPU");
}

std::array<Path, 3> VecNorm::keys_of_statistics(const Path& key) const {
  if (options_.form == Form::Sums) {
    const auto suffixed = [&](const char* suffix) {
      return Path(key.parent()) / Key(key.back().text() + suffix);
    };
    return {suffixed("_sum"), suffixed("_ssq"), suffixed("_count")};
  }
  const std::string prefix = options_.form == Form::AveragesInData ? "_vecnorm_" : "";
  return {Path(prefix + "loc") / key, Path(prefix + "var") / key, Path(prefix + "count") / key};
}

VecNorm::Triple VecNorm::read(const TensorDict& source, const Path& key) const {
  const auto [first, second, count] = keys_of_statistics(key);
  if (!source.defined() || !source.contains(first)) return {};
  return {source.tensor(first, kName), source.tensor(second, kName), source.tensor(count, kName)};
}

VecNorm::Triple VecNorm::blank(size_t at, const Tensor& value, size_t rank) const {
  const c10::IntArrayRef sizes = value.sizes();
  const auto make = [&](c10::IntArrayRef shape, c10::IntArrayRef count, at::ScalarType dtype) {
    return Triple{value.new_zeros(shape), value.new_zeros(shape), value.new_zeros(count, dtype)};
  };
  if (options_.form == Form::Sums)
    return make(options_.shapes.empty() ? sizes.slice(rank) : options_.shapes[at], {1}, at::kFloat);
  if (options_.form == Form::PooledAverages) return make(sizes.slice(rank), {}, at::kLong);
  return make(sizes, options_.form == Form::Averages ? sizes.slice(0, rank) : sizes, at::kLong);
}

VecNorm::Triple VecNorm::updated(const Triple& old, const Tensor& value, size_t rank,
                                 const Tensor& rows) const {
  if (rows.defined() && rows.dim() == 0) return any_set(rows) ? updated(old, value, rank, {}) : old;
  const auto& [first, second, count] = old;
  const double decay = options_.decay;
  const auto towards = [&](const Tensor& mean, const Tensor& mean_square,
                           int64_t samples) -> Triple {
    const Tensor total = count.add(samples);
    if (decay < 1) {
      const double weight = 1 - std::pow(decay, samples);
      return {first.lerp(mean, weight), second.lerp(mean_square, weight), total};
    }
    const Tensor weight = lined_up(total.to(first.scalar_type()).reciprocal().mul(samples), first);
    return {first.lerp(mean, weight), second.lerp(mean_square, weight), total};
  };
  if (options_.form == Form::Averages || options_.form == Form::AveragesInData) {
    if (first.sizes() != value.sizes()) {
      fail(ErrorKind::Runtime, kName, ": statistics of shape ", first.sizes(),
           " do not fit a value of shape ", value.sizes(),
           ". For any batch size, pass reduce_batch_dims=True.");
    }
    Triple fresh = towards(value, value.square(), 1);
    for (size_t at = 0; at < fresh.size() && rows.defined(); ++at) {
      if (fresh.at(at).dim() >= rows.dim())
        fresh.at(at) = fresh.at(at).where(lined_up(rows, fresh.at(at)), old.at(at));
    }
    return fresh;
  }
  const Tensor samples =
      rows.defined() ? value.index(c10::List<std::optional<Tensor>>({rows})) : value;
  const int64_t size =
      rows.defined() ? samples.size(0) : c10::multiply_integers(value.sizes().slice(0, rank));
  if (size == 0) return old;
  const Tensor sum = summed_to(samples, first.dim());
  const Tensor sum_of_squares = summed_to(samples.square(), first.dim());
  if (options_.form == Form::PooledAverages)
    return towards(sum.div(size), sum_of_squares.div(size), size);
  return {first.mul(decay).add(sum), second.mul(decay).add(sum_of_squares),
          count.mul(decay).add(samples.numel() / std::max<int64_t>(sum.numel(), 1))};
}

VecNorm::Moments VecNorm::moments(const Triple& statistics) const {
  const auto& [first, second, count] = statistics;
  if (options_.form == Form::Sums) {
    const Tensor weight = count.squeeze();
    const Tensor loc = first.div(weight);
    return {.loc = loc,
            .scale = second.div(weight)
                         .sub(loc.square())
                         .clamp_min(options_.eps)
                         .sqrt()
                         .clamp_min(options_.eps)};
  }
  // Averages that start at zero are too small by this factor.
  const Tensor bias = options_.decay < 1
                          ? lined_up(count.mul(std::log(options_.decay)).exp().neg().add(1), first)
                                .to(first.scalar_type())
                          : first.new_ones({});
  return {
      .loc = first.div(bias),
      .scale = second.sub(first.square()).div(bias).clamp_min(0).sqrt().clamp_min(options_.eps)};
}

VecNorm::Moments VecNorm::moments(const Path& key) const {
  const Turn turn(options_.turn);
  const Triple statistics = read(options_.statistics, key);
  if (!statistics[0].defined())
    fail(ErrorKind::Runtime, kName, " has no statistics of ", key,
         " yet. Run the environment, or load a state dict.");
  return moments(statistics);
}

TensorDict VecNorm::normalise(const Place& place, const TensorDict& input, const TensorDict& data,
                              const Tensor& rows) {
  const bool is_in_data = options_.form == Form::AveragesInData;
  const Turn turn(options_.turn);
  for (size_t at = 0; at < keys_.in.size(); ++at) {
    const Path& key = keys_.in[at];
    const auto store = [&](const TensorDict& target, const Triple& statistics) {
      for (size_t part = 0; part < statistics.size(); ++part)
        set(target, keys_of_statistics(key).at(part), statistics.at(part));
    };
    const Tensor raw =
        read_tensor(kName, options_.form == Form::Sums ? place.tolerant() : place, data, key);
    if (!raw.defined()) {
      // A reset has no reward, but its data must have all statistics.
      const Ref<Spec> spec = is_in_data && place.parent != nullptr
                                 ? find_spec(place.parent->specs(), Role::Reward, key)
                                 : Ref<Spec>();
      if (spec)
        store(data, blank(at, as_real(spec->zero(place.lead_of(data)).tensor()), data.dim()));
      continue;
    }
    const Tensor value = as_real(raw);
    Triple statistics = read(is_in_data ? input : options_.statistics, key);
    if (!statistics[0].defined()) {
      if (options_.is_frozen && !is_in_data)
        fail(ErrorKind::Runtime, kName, " is frozen, and has no statistics of ", key);
      statistics = blank(at, value.detach(), data.dim());
      if (!is_in_data) store(options_.statistics, statistics);
    }
    if (!options_.is_frozen) {
      const Triple fresh =
          updated(statistics, value.detach().to(statistics[0].options()), data.dim(), rows);
      for (size_t part = 0; part < fresh.size() && !is_in_data; ++part)
        statistics.at(part).copy_(fresh.at(part));
      statistics = fresh;
    }
    if (is_in_data) store(data, statistics);
    const auto [loc, scale] = moments(statistics);
    set(data, keys_.out[at], value.sub(loc.to(value.options())).div(scale.to(value.options())));
  }
  return data;
}

TensorDict VecNorm::call(const Place& place, TensorDict data) {
  return normalise(place, data, data, {});
}

TensorDict VecNorm::step(const Place& place, const TensorDict& input, TensorDict next) {
  return normalise(place, input, next, stepped_rows(input));
}

TensorDict VecNorm::reset(const Place& place, const TensorDict& input, TensorDict fresh) {
  return normalise(place.tolerant(), {}, fresh,
                   place.parent != nullptr
                       ? reset_rows(*place.parent->specs().plan(), input, fresh.dim())
                       : Tensor());
}

TensorDict VecNorm::replay(const Place& /*place*/, TensorDict rollout) {
  if (options_.form == Form::AveragesInData)
    fail(ErrorKind::Runtime, kName,
         " has no statistics to apply to a rollout unless it is stateful");
  const Timeline timeline(kName, rollout);
  for (size_t at = 0; at < keys_.in.size(); ++at) {
    for (const Path& prefix : {Path(), Path(step_keys().next)}) {
      if (!rollout.contains(prefix / keys_.in[at])) continue;
      const auto [loc, scale] = moments(keys_.in[at]);
      // With time in front, statistics line up from the end, whether they are of rows or of all.
      const Tensor steps =
          as_real(rollout.tensor(prefix / keys_.in[at], kName)).movedim(timeline.dim(), 0);
      set(rollout, prefix / keys_.out[at],
          steps.sub(loc.to(steps.options()))
              .div(scale.to(steps.options()))
              .movedim(0, timeline.dim()));
    }
  }
  return rollout;
}

void VecNorm::transform_specs(const Place& /*place*/, EnvSpecs& specs) {
  for (size_t at = 0; at < keys_.in.size(); ++at) {
    for (const Role role : {Role::Observation, Role::Reward}) {
      const Ref<Spec> spec = find_spec(specs, role, keys_.in[at]);
      if (!spec) continue;
      const Ref<Spec> real = mapped_spec(spec, Effect::Unknown, as_real);
      put_spec(specs, role, keys_.out[at], real);
      if (options_.form != Form::AveragesInData) continue;
      const auto [first, second, count] = keys_of_statistics(keys_.in[at]);
      put_spec(specs, Role::Observation, first, real);
      put_spec(specs, Role::Observation, second, real);
      put_spec(specs, Role::Observation, count,
               unbounded(spec->shape(), {.dtype = at::kLong, .device = spec->device()}));
    }
  }
}

}  // namespace tensorgrove::transforms
