#include "replay/arguments.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/replay/slice_sampler.h"

namespace tensorgrove::python {
namespace {

using replay::PriorityOptions;
using replay::Sampler;
using replay::SliceOptions;

replay::Priorities& priorities_of(Sampler& sampler) {
  if (sampler.priorities() == nullptr) fail(ErrorKind::Attribute, "the sampler is not prioritised");
  return *sampler.priorities();
}

/// Draws slices from rows that other code writes in a circle.
class ForeignSlices {
 public:
  explicit ForeignSlices(const SliceOptions& options)
      : sampler_(options), signs_(options.episodes.end_keys) {
    if (options.episodes.traj_key) signs_.push_back(*options.episodes.traj_key);
    if (options.init_key) flags_.push_back(*options.init_key);
    if (!options.truncated_key) return;
    const Path parent(options.truncated_key->parent());
    flags_.insert(flags_.end(),
                  {*options.truncated_key, parent / Key("done"), parent / Key("terminated")});
  }

  /// Returns false if the rows or the counters are not those of a ring.
  bool follow(const TensorDict& data, int64_t ndim, int64_t size, int64_t cursor,
              int64_t steps_written, int64_t writes, int64_t other_changes) {
    const replay::Ring last = std::exchange(ring_, {.epoch = ring_.epoch + 1});
    if (ndim < 1 || std::cmp_not_equal(data.dim(), ndim) || size < 1) return false;
    const int64_t length = length_of("sample", data, 0);
    const int64_t capacity = numel(data.batch_size()).expect_int();
    if (size > capacity || cursor < 0 || cursor >= length) return false;
    const int64_t lanes = capacity / length;
    if ((size < capacity && size != cursor * lanes) || has_lazy(data)) return false;
    std::vector<Value> signs = c10::fmap(signs_, [&](const Path& key) { return data.get(key); });
    if (!std::ranges::all_of(signs, [&](const Value& sign) {
          return sign.is_tensor() && sign.tensor().numel() == capacity;
        }))
      return false;
    const int64_t steps = steps_written - last.steps_written;
    const bool goes_on = data.is(last.data) && length == last.length && lanes == last.lanes &&
                         other_changes == other_changes_ && steps >= 0 &&
                         (last.cursor + (steps % length)) % length == cursor &&
                         last.filled + std::min(steps, length - last.filled) == size / lanes &&
                         std::ranges::equal(signs, last_signs_, &Value::is);
    ring_ = {.data = data,
             .ndim = data.dim(),
             .length = length,
             .lanes = lanes,
             .filled = size / lanes,
             .cursor = cursor,
             .steps_written = steps_written,
             .writes = writes,
             .epoch = goes_on ? last.epoch : last.epoch + 1};
    other_changes_ = other_changes;
    last_signs_ = std::move(signs);
    return true;
  }

  Any sample(int64_t batch_size, const at::Generator& generator) {
    if (ring_.filled == 0 || batch_size < 1) fail(ErrorKind::Value, "there is nothing to sample");
    const replay::Draw draw = sampler_.sample(ring_, batch_size, generator);
    const TensorDict flags =
        take_rows(ring_, select(ring_.data, flags_, IfMissing::Skip), draw.positions);
    return {as_dict(sampler_.describe(ring_, draw, flags))};
  }

  Tensor steps_left(const Tensor& index) {
    return sampler_.steps_left(ring_, ring_.positions_of("sample", index));
  }

 private:
  replay::SliceSampler sampler_;
  std::vector<Path> signs_;
  std::vector<Path> flags_;
  replay::Ring ring_;
  std::vector<Value> last_signs_;
  int64_t other_changes_ = 0;
};

void bind_options(nb::module_& module) {
  nb::class_<PriorityOptions>(module, "PriorityOptions")
      .def(
          "__init__",
          [](PriorityOptions* self, double alpha, double beta, double eps, at::ScalarType dtype,
             std::string reduction, bool max_within_buffer) {
            new (self) PriorityOptions{.alpha = alpha,
                                       .beta = beta,
                                       .eps = eps,
                                       .dtype = dtype,
                                       .reduction = std::move(reduction),
                                       .max_within_buffer = max_within_buffer};
          },
          "alpha"_a, "beta"_a, "eps"_a, "dtype"_a, "reduction"_a, "max_within_buffer"_a);
  nb::class_<SliceOptions>(module, "SliceOptions")
      .def(
          "__init__",
          [](SliceOptions* self, std::optional<int64_t> num_slices,
             std::optional<int64_t> slice_len, bool counts_slices, std::optional<Path> traj_key,
             std::vector<Path> end_keys, bool infers, bool fragmented, bool strict_length,
             int64_t span_left, int64_t span_right, bool pads, bool by_time,
             std::optional<Path> truncated_key, std::optional<Path> init_key, Path slice_end_key,
             Name time_dim_name) {
            using Layout = SliceOptions::Layout;
            const Layout flat = pads ? Layout::Padded : Layout::Flat;
            new (self) SliceOptions{.num_slices = num_slices,
                                    .slice_len = slice_len,
                                    .counts_slices = counts_slices,
                                    .episodes = {.traj_key = std::move(traj_key),
                                                 .end_keys = std::move(end_keys),
                                                 .infers = infers,
                                                 .joins_fragments = fragmented},
                                    .strict_length = strict_length,
                                    .span_left = span_left,
                                    .span_right = span_right,
                                    .layout = by_time ? Layout::BatchTime : flat,
                                    .truncated_key = std::move(truncated_key),
                                    .init_key = std::move(init_key),
                                    .slice_end_key = std::move(slice_end_key),
                                    .time_dim_name = std::move(time_dim_name)};
          },
          nb::kw_only(), "num_slices"_a.none(), "slice_len"_a.none(), "counts_slices"_a = false,
          "traj_key"_a.none(), "end_keys"_a, "infers"_a = true, "fragmented"_a = false,
          "strict_length"_a, "span_left"_a = 0, "span_right"_a = 0, "pads"_a = false, "by_time"_a,
          "truncated_key"_a.none(), "init_key"_a.none(), "slice_end_key"_a,
          "time_dim_name"_a.none());
}

}  // namespace

void bind_samplers(nb::module_& module) {
  bind_options(module);
  nb::class_<Sampler>(module, "Sampler")
      .def_prop_ro("ran_out", &Sampler::ran_out,
                   "Whether the last draw ended a pass over the rows.")
      .def_prop_rw(
          "_alpha", [](Sampler& self) { return priorities_of(self).alpha(); },
          [](Sampler& self, double alpha) { priorities_of(self).set_alpha(alpha); })
      .def_prop_rw(
          "_beta", [](Sampler& self) { return priorities_of(self).beta(); },
          [](Sampler& self, double beta) { priorities_of(self).set_beta(beta); })
      .def_prop_ro("_default_priority",
                   [](Sampler& self) { return priorities_of(self).default_priority(); });
  nb::class_<replay::RandomSampler, Sampler>(module, "RandomSampler").def(nb::init<>());
  nb::class_<replay::SamplerWithoutReplacement, Sampler>(module, "SamplerWithoutReplacement")
      .def(
          "__init__",
          [](replay::SamplerWithoutReplacement* self, bool drop_last, bool shuffle) {
            new (self)
                replay::SamplerWithoutReplacement({.drop_last = drop_last, .shuffle = shuffle});
          },
          "drop_last"_a, "shuffle"_a);
  nb::class_<replay::PrioritizedSampler, Sampler>(module, "PrioritizedSampler")
      .def(nb::init<PriorityOptions>(), "options"_a);
  nb::class_<replay::SliceSampler, Sampler>(module, "SliceSampler")
      .def(nb::init<SliceOptions>(), "options"_a)
      .def(nb::init<SliceOptions, PriorityOptions>(), "options"_a, "priorities"_a);
  nb::class_<ForeignSlices>(module, "ForeignSlices",
                            "Draws slices from rows that other code writes in a circle.")
      .def(nb::init<const SliceOptions&>(), "options"_a)
      .def("follow", &ForeignSlices::follow, "data"_a, "ndim"_a, "size"_a, "cursor"_a,
           "steps_written"_a, "writes"_a, "other_changes"_a)
      .def("sample", &ForeignSlices::sample, "batch_size"_a, "generator"_a)
      .def("steps_left", &ForeignSlices::steps_left, "index"_a);
}

}  // namespace tensorgrove::python
