#include "tensorgrove/transforms/vec_norm.h"

#include <chrono>
#include <thread>

#include "tensorgrove/env/done.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/transforms/dtypes.h"
#include "tensorgrove/transforms/mapping.h"
#include "tensorgrove/transforms/statistics.h"
#include "tensorgrove/transforms/timeline.h"

namespace tensorgrove::transforms {
namespace {

constexpr const char* kName = "VecNorm";

/// Holds the lock of statistics that several processes share. Does nothing if there is none.
class SpinLockGuard {
 public:
  explicit SpinLockGuard(const Tensor& word)
      : word_(word.defined() ? word.mutable_data_ptr<int32_t>() : nullptr) {
    if (word_ == nullptr) return;
    // After a second, the process that holds the lock is taken to have been killed.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    while (std::atomic_ref(*word_).exchange(1) != 0 && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::microseconds(1));
  }
  SpinLockGuard(const SpinLockGuard&) = delete;
  SpinLockGuard& operator=(const SpinLockGuard&) = delete;
  ~SpinLockGuard() {
    if (word_ != nullptr) std::atomic_ref(*word_).store(0);
  }

 private:
  int32_t* word_;
};

/// The dtype of the normalised `value`.
at::ScalarType result_dtype(const Tensor& value) {
  if (value.is_complex()) fail(ErrorKind::Type, kName, " cannot normalise complex numbers");
  return real_dtype(value);
}

bool ends_with(c10::IntArrayRef sizes, c10::IntArrayRef tail) {
  return sizes.size() >= tail.size() && sizes.slice(sizes.size() - tail.size()) == tail;
}

[[noreturn]] void fail_to_fit(const Path& key, const Statistics& statistics, c10::IntArrayRef sizes,
                              bool is_by_row) {
  fail(ErrorKind::Runtime, kName, ": the statistics of ", key, " have shape ",
       statistics.mean.sizes(), ", which does not fit a value of shape ", sizes,
       is_by_row ? ". Each row has its own: for any batch size, gather them with "
                   "reduce_batch_dims=True. For a rollout, use apply_to_rollout."
                 : "");
}

/// With `is_v2`, samples decay with each new sample, and else with each update.
class RunningNorm final : public VecNorm {
 public:
  RunningNorm(const TransformKeys& keys, bool is_v2, VecNormOptions options)
      : keys_(keys.paired(kName)),
        options_(std::move(options)),
        decay_{.factor = options_.decay, .is_by_sample = is_v2} {
    if (!(options_.decay > 0 && options_.decay <= 1))
      fail(ErrorKind::Value, kName, ": decay must be above 0 and at most 1, got ", options_.decay);
    if (is_in_data() && !is_by_row())
      fail(ErrorKind::Runtime, kName, ": statistics of a whole batch need stateful=True");
    if (!options_.shapes.empty() && options_.shapes.size() != keys_.in.size())
      fail(ErrorKind::Value, kName, ": there must be a shape for each of the in_keys");
    if (const Tensor& lock = options_.spin_lock;
        lock.defined() && (!lock.is_cpu() || lock.scalar_type() != at::kInt || lock.numel() != 1))
      fail(ErrorKind::Type, kName, ": the spin lock must be one int32 on the CPU");
    using Kind = StatisticsLayout::Kind;
    for (const Path& key : keys_.in) {
      std::vector<StatisticsLayout>& layouts = layouts_.emplace_back();
      layouts.emplace_back(is_in_data() ? Kind::InData : Kind::Moments, key, decay_);
      if (!is_in_data()) layouts.emplace_back(is_v2 ? Kind::Averages : Kind::Sums, key, decay_);
    }
  }

  Moments moments(const Path& key) const override {
    const auto found = std::ranges::find(keys_.in, key);
    if (found == keys_.in.end()) fail(ErrorKind::Key, kName, ": ", key, " is none of the in_keys");
    const Statistics statistics = present(found - keys_.in.begin());
    const at::ScalarType dtype = result_dtype(statistics.like);
    return {statistics.mean.to(dtype), scale_of(statistics).to(dtype), statistics.like.dim()};
  }

  TensorDict denormalise(TensorDict data) const override {
    for (size_t at = 0; at < keys_.in.size(); ++at) {
      const Statistics own = present(at);
      if (!data.contains(keys_.out[at])) continue;
      const Tensor value = data.tensor(keys_.out[at], kName);
      const Statistics statistics = fitted(at, own, value.sizes(), pinned(data.batch_size()));
      set(data, keys_.in[at],
          value.to(at::kDouble)
              .mul(scale_of(statistics).to(value.device()))
              .add(statistics.mean.to(value.device()))
              .to(result_dtype(value)));
    }
    return data;
  }

  TensorDict as_moments(const TensorDict& source) const override {
    TensorDict result = make_node({});
    for (size_t at = 0; at < keys_.in.size(); ++at) {
      if (const Statistics statistics = read(source, at); statistics.defined())
        layouts_[at].front().insert(result, statistics);
    }
    return result;
  }

  void overwrite(const TensorDict& source) const override {
    const SpinLockGuard guard(options_.spin_lock);
    std::vector<Statistics> given;
    for (size_t at = 0; at < keys_.in.size(); ++at) {
      const Statistics& statistics = given.emplace_back(read(source, at));
      if (!statistics.defined()) continue;
      const Statistics own = read(options_.statistics, at);
      if (!own.defined() || own.mean.sizes() != statistics.mean.sizes())
        fail(ErrorKind::Runtime, kName, ": the shared statistics have no place for those of ",
             keys_.in[at], ", of shape ", statistics.mean.sizes());
    }
    for (size_t at = 0; at < given.size(); ++at) {
      if (given[at].defined()) store(options_.statistics, at, given[at]);
    }
  }

  TensorDict call(const Context& context, TensorDict data) override {
    return normalise(context, data, data, {});
  }

  TensorDict step(const Context& context, const TensorDict& input, TensorDict next) override {
    return normalise(context, input, next, stepped_rows(input));
  }

  TensorDict reset(const Context& context, const TensorDict& input, TensorDict fresh) override {
    return normalise(context.tolerant(), {}, fresh,
                     context.parent != nullptr
                         ? reset_rows(*context.parent->specs().plan(), input, fresh.dim())
                         : Tensor());
  }

  /// Uses the present statistics, and does not update them.
  TensorDict replay(const Context& /*context*/, TensorDict rollout) override {
    if (is_in_data())
      fail(ErrorKind::Runtime, kName,
           " has no statistics to apply to a rollout unless it is stateful");
    const Timeline timeline(kName, rollout);
    for (size_t at = 0; at < keys_.in.size(); ++at) {
      for (const Path& prefix : {Path(), Path(step_keys().next)}) {
        if (!rollout.contains(prefix / keys_.in[at])) continue;
        // With time in front, the statistics broadcast whether they are of each row or of the
        // batch.
        const Tensor steps =
            rollout.tensor(prefix / keys_.in[at], kName).movedim(timeline.dim(), 0);
        const at::ScalarType dtype = result_dtype(steps);
        const Statistics statistics = fitted(at, present(at), steps.sizes().slice(1), {});
        set(rollout, prefix / keys_.out[at],
            normalised(statistics, steps.to(at::kDouble), dtype).movedim(0, timeline.dim()));
      }
    }
    return rollout;
  }

  void transform_specs(const Context& /*context*/, EnvSpecs& specs) override {
    for (size_t at = 0; at < keys_.in.size(); ++at) {
      for (const Role role : {Role::Observation, Role::Reward}) {
        const Ref<Spec> spec = find_spec(specs, role, keys_.in[at]);
        if (!spec) continue;
        put_spec(specs, role, keys_.out[at],
                 mapped_spec(spec, Effect::Unknown,
                             [](const Tensor& x) { return x.to(result_dtype(x)); }));
        if (!is_in_data()) continue;
        const Ref<Spec> moment = mapped_spec(spec, Effect::Unknown, [](const Tensor& x) {
          return x.to(dtype_in_data(result_dtype(x)));
        });
        const c10::ArrayRef<Path> keys = layouts_[at].front().keys();
        put_spec(specs, Role::Observation, keys[0], moment);
        put_spec(specs, Role::Observation, keys[1], moment);
        put_spec(specs, Role::Observation, keys[2],
                 unbounded(spec->shape(), {.dtype = at::kLong, .device = spec->device()}));
      }
    }
  }

  /// A replay would not take the lock.
  Purity purity() const override {
    return options_.spin_lock.defined() ? Purity::None : Purity::StepsAndResets;
  }
  TensorDict state() const override { return options_.statistics; }
  void visit(Visitor visitor) const override { options_.statistics->visit_as_child(visitor); }

 private:
  bool is_v2() const { return decay_.is_by_sample; }
  bool is_in_data() const { return !options_.stateful; }
  bool is_by_row() const { return is_v2() && !options_.reduce_batch_dims; }

  /// The layout in which `source` has the statistics of key number `at`, or null.
  const StatisticsLayout* layout_in(const TensorDict& source, size_t at) const {
    for (const StatisticsLayout& layout : layouts_[at]) {
      if (layout.is_in(source)) return &layout;
    }
    return nullptr;
  }

  /// Undefined if there are none.
  Statistics read(const TensorDict& source, size_t at) const {
    const StatisticsLayout* layout = layout_in(source, at);
    return layout != nullptr ? layout->read(source) : Statistics();
  }

  /// A copy of its own statistics. Throws if there are none.
  Statistics present(size_t at) const {
    const SpinLockGuard guard(options_.spin_lock);
    Statistics statistics = read(options_.statistics, at);
    if (!statistics.defined())
      fail(ErrorKind::Runtime, kName, " has no statistics of ", keys_.in[at],
           " yet. Run the environment, or load a state dict.");
    statistics.mean = statistics.mean.clone();
    statistics.variance = statistics.variance.clone();
    return statistics;
  }

  Statistics blank(size_t at, const Tensor& value, size_t rank) const {
    const c10::IntArrayRef sizes = value.sizes();
    const size_t row_rank = is_by_row() && !is_in_data() ? rank : 0;
    const c10::IntArrayRef pooled =
        options_.shapes.empty() ? sizes.slice(rank) : c10::IntArrayRef(options_.shapes[at]);
    Statistics statistics =
        blank_statistics(is_by_row() ? sizes : pooled,
                         value.new_zeros(sizes.slice(0, row_rank), result_dtype(value)));
    if (is_in_data()) statistics.count = statistics.weight;
    return statistics;
  }

  Statistics updated(size_t at, const Statistics& old, const Tensor& samples,
                     const Tensor& rows) const {
    const c10::IntArrayRef shape = old.mean.sizes();
    if (is_by_row() ? samples.sizes() != shape : !ends_with(samples.sizes(), shape))
      fail_to_fit(keys_.in[at], old, samples.sizes(), is_by_row());
    return with_samples(old, samples.detach().to(old.mean.device()), rows, decay_);
  }

  /// `statistics`, shaped for values of shape `sizes` in that batch. Throws if broadcasting them
  /// would change that shape, or pair a row with the statistics of another.
  Statistics fitted(size_t at, Statistics statistics, c10::IntArrayRef sizes,
                    c10::IntArrayRef batch) const {
    const c10::DimVector own(statistics.mean.sizes());
    const c10::IntArrayRef rows = statistics.like.sizes();
    // The statistics of a single row broadcast to any batch.
    const bool has_one_row = statistics.like.numel() == 1;
    const c10::IntArrayRef shape =
        c10::IntArrayRef(own).slice(has_one_row ? std::min(rows.size(), own.size()) : 0);
    const bool may_be_rollout =
        !has_one_row && batch.size() > rows.size() && batch.slice(0, rows.size()) == rows;
    if (!ends_with(sizes, shape) || may_be_rollout)
      fail_to_fit(keys_.in[at], statistics, sizes, !has_one_row);
    if (shape.size() < own.size()) {
      statistics.mean = statistics.mean.reshape(shape);
      statistics.variance = statistics.variance.reshape(shape);
    }
    return statistics;
  }

  Tensor scale_of(const Statistics& statistics) const {
    const double least = options_.eps * options_.eps;
    return statistics.variance.clamp_min(is_v2() ? least : std::max(options_.eps, least)).sqrt_();
  }

  Tensor normalised(const Statistics& statistics, const Tensor& wide, at::ScalarType dtype) const {
    return wide.sub(statistics.mean.to(wide.device()))
        .div(scale_of(statistics).to(wide.device()))
        .to(dtype);
  }

  void store(const TensorDict& data, size_t at, const Statistics& statistics) const {
    const TensorDict& target = is_in_data() ? data : options_.statistics;
    const StatisticsLayout* layout = is_in_data() ? nullptr : layout_in(target, at);
    if (layout != nullptr) return layout->overwrite(target, statistics);
    layouts_[at].front().insert(target, statistics);
  }

  TensorDict normalise(const Context& context, const TensorDict& input, const TensorDict& data,
                       const Tensor& rows) {
    const SpinLockGuard guard(options_.spin_lock);
    // Nothing is stored until all entries are known to fit.
    c10::SmallVector<std::pair<Statistics, Tensor>, 2> results(keys_.in.size());
    for (size_t at = 0; at < keys_.in.size(); ++at) {
      const Path& key = keys_.in[at];
      auto& [statistics, result] = results[at];
      const Tensor value = read_tensor(kName, is_v2() ? context : context.tolerant(), data, key);
      if (!value.defined()) {
        // A reset has no reward, but its data must have all statistics.
        const Ref<Spec> spec = is_in_data() && context.parent != nullptr
                                   ? find_spec(context.parent->specs(), Role::Reward, key)
                                   : Ref<Spec>();
        if (spec) statistics = blank(at, spec->zero(context.lead_of(data)).tensor(), data.dim());
        continue;
      }
      const at::ScalarType dtype = result_dtype(value);
      const Tensor wide = value.to(at::kDouble);
      statistics = read(is_in_data() ? input : options_.statistics, at);
      if (!statistics.defined()) {
        if (options_.is_frozen && !is_in_data())
          fail(ErrorKind::Runtime, kName, " is frozen, and has no statistics of ", key);
        statistics = blank(at, value.detach(), data.dim());
      }
      if (options_.is_frozen) {
        result = normalised(fitted(at, statistics, wide.sizes(), pinned(data.batch_size())), wide,
                            dtype);
      } else {
        statistics = updated(at, statistics, wide, rows);
        result = normalised(statistics, wide, dtype);
      }
    }
    for (size_t at = 0; at < results.size(); ++at) {
      if (results[at].second.defined()) set(data, keys_.out[at], results[at].second);
    }
    for (size_t at = 0; at < results.size() && (is_in_data() || !options_.is_frozen); ++at) {
      if (results[at].first.defined()) store(data, at, results[at].first);
    }
    return data;
  }

  TransformKeys keys_;
  VecNormOptions options_;
  Decay decay_;
  /// For each key, the layouts that its statistics may have. New statistics get the first.
  std::vector<std::vector<StatisticsLayout>> layouts_;
};

}  // namespace

std::shared_ptr<VecNorm> vec_norm(const TransformKeys& keys, VecNormOptions options) {
  return std::make_shared<RunningNorm>(keys, /*is_v2=*/false, std::move(options));
}

std::shared_ptr<VecNorm> vec_norm_v2(const TransformKeys& keys, VecNormOptions options) {
  return std::make_shared<RunningNorm>(keys, /*is_v2=*/true, std::move(options));
}

}  // namespace tensorgrove::transforms
