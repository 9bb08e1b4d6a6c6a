#include "tensorgrove/transforms/frames.h"

#include <cstring>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/env/done.h"
#include "tensorgrove/leaf/masks.h"
#include "tensorgrove/leaf/wide_unsigned.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/transforms/dtypes.h"
#include "tensorgrove/transforms/mapping.h"
#include "tensorgrove/transforms/timeline.h"

namespace tensorgrove::transforms {
namespace {

constexpr const char* kName = "CatFrames";

/// Whether `history.copy_(window)` is allowed, and makes `history` the same as a clone would be.
bool can_overwrite(const Tensor& history, const Tensor& window) {
  if (!history.defined() || history.requires_grad() || window.requires_grad() ||
      (history.is_inference() && !c10::InferenceMode::is_enabled()))
    return false;
  // The keys tell a plain tensor from a fake one, or from one that vmap has wrapped.
  const auto kind = [](const Tensor& tensor) {
    return tensor.key_set() - c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  };
  return kind(history) == kind(window) && history.device() == window.device() &&
         history.dtype() == window.dtype() && history.sym_sizes() == window.sym_sizes();
}

class CatFrames final : public PureTransform {
 public:
  CatFrames(const TransformKeys& keys, CatFramesOptions options)
      : keys_(keys.paired(kName)), options_(std::move(options)) {
    if (options_.dim >= 0)
      fail(ErrorKind::Value, kName, ": dim must be negative, to suit any batch size; got ",
           options_.dim);
    if (options_.count < 1)
      fail(ErrorKind::Value, kName, ": N must be at least 1, got ", options_.count);
  }

  TensorDict call(const Context& /*context*/, TensorDict data) override {
    return push({}, data, /*restarts=*/false);
  }

  TensorDict step(const Context& /*context*/, const TensorDict& input, TensorDict next) override {
    return push(stepped_rows(input), next, /*restarts=*/false);
  }

  TensorDict reset(const Context& context, const TensorDict& input, TensorDict fresh) override {
    Tensor rows;
    if (context.parent != nullptr) {
      rows = reset_rows(*context.parent->specs().plan(), input, input.dim());
    } else if (const Key& key = step_keys().reset; input.contains(key)) {
      rows = row_mask(key, input.tensor(key), input.batch_size());
    }
    return push(rows, fresh, /*restarts=*/true);
  }

  TensorDict forward(const Context& /*context*/, TensorDict data) override {
    return options_.is_inverse ? data : unfold(data, keys_);
  }
  TensorDict invert(const Context& /*context*/, TensorDict data) override {
    return options_.is_inverse ? unfold(data, keys_) : data;
  }

  TensorDict replay(const Context& /*context*/, TensorDict rollout) override {
    const Path next = step_keys().next;
    TransformKeys both = keys_;
    for (size_t at = 0; at < keys_.in.size(); ++at) {
      if (keys_.in[at].front() == next.front() ||
          std::ranges::count(keys_.in, next / keys_.in[at]) > 0)
        continue;
      both.in.push_back(next / keys_.in[at]);
      both.out.push_back(next / keys_.out[at]);
    }
    return unfold(rollout, both);
  }

  void transform_specs(const Context& context, EnvSpecs& specs) override {
    if (context.parent != nullptr) require_online();
    const auto repeated = [&](const Tensor& frame) {
      return joined(std::vector(options_.count, frame));
    };
    for (size_t at = 0; at < keys_.in.size(); ++at) {
      const Ref<Spec> spec = find_spec(specs, Role::Observation, keys_.in[at]);
      if (!spec) continue;
      Ref<Spec> result =
          mapped_spec(spec, options_.padding ? Effect::Monotone : Effect::Moves, repeated);
      if (auto* box = dynamic_cast<BoxSpec*>(result.get());
          box != nullptr && box->is_bounded() && options_.padding) {
        const Tensor padding = padding_for(box->low());
        box->set_bounds(lesser(box->low(), padding), greater(box->high(), padding));
      }
      put_spec(specs, Role::Observation, keys_.out[at], result);
    }
  }

  TensorDict state() const override { return options_.history; }
  void visit(Visitor visitor) const override { options_.history->visit_as_child(visitor); }

 private:
  Tensor padding_for(const Tensor& frame) const {
    return filler_for(kName, "padding_value", *options_.padding, frame);
  }

  void require_online() const {
    if (options_.looks_ahead || options_.mask_key || options_.is_inverse)
      fail(ErrorKind::Runtime, kName,
           ": future, mask_key and as_inverse are for stored data, not for an environment");
  }

  Tensor joined(at::TensorList frames) const {
    return leaf::join(leaf::Router(), frames, wrap_dim(kName, options_.dim, frames.front().dim()),
                      leaf::Joining::Cat);
  }

  Tensor first_window(const Tensor& frame) const {
    std::vector<Tensor> frames(
        options_.count,
        options_.padding ? padding_for(frame).expand(frame.sizes()).contiguous() : frame);
    frames.back() = frame;
    return joined(frames);
  }

  /// Whether `old` is a window of frames like `frame`, and both can be read as plain bytes.
  bool shifts_directly(const leaf::Router& router, const Tensor& old, const Tensor& frame) const {
    if (!router.direct(old) || !router.direct(frame) || !old.is_contiguous() ||
        !frame.is_contiguous() || old.dtype() != frame.dtype() || frame.numel() == 0 ||
        frame.dim() < -options_.dim || !leaf::worth_copying_directly(old.nbytes()))
      return false;
    c10::DimVector sizes(frame.sizes());
    sizes.end()[options_.dim] *= options_.count;
    return old.sizes() == c10::IntArrayRef(sizes);
  }

  /// A new window: `old` without its first frame, and then `frame`.
  Tensor next_window(const leaf::Router& router, const Tensor& old, const Tensor& frame) const {
    if (!shifts_directly(router, old, frame)) {
      const int64_t width = frame.size(options_.dim);
      return joined({old.narrow(options_.dim, width, (options_.count - 1) * width), frame});
    }
    Tensor window = leaf::allocate(old.sizes(), old.scalar_type());
    const int64_t run = c10::multiply_integers(frame.sizes().slice(frame.dim() + options_.dim)) *
                        frame.element_size();
    const int64_t stride = options_.count * run;
    // One copy shifts all rows. What it puts at the end of each is then overwritten.
    std::byte* to = leaf::mutable_bytes(window);
    std::memcpy(to, leaf::bytes(old) + run, old.nbytes() - run);
    leaf::copy_rows(to + stride - run, leaf::bytes(frame),
                    {.count = static_cast<int64_t>(frame.nbytes()) / run,
                     .size = run,
                     .to_stride = stride,
                     .from_stride = run});
    return window;
  }

  /// Copies `window` into the history, since the policy may change what it is given. That is done
  /// in place where possible, so that a replay of the recorded ATen calls updates the history too.
  void remember(const leaf::Router& router, const Path& key, const Tensor& old,
                const Tensor& window) const {
    if (!can_overwrite(old, window)) {
      set(options_.history, key, leaf::clone(router, window));
    } else if (router.direct(old) && router.direct(window) && old.is_contiguous() &&
               window.is_contiguous() && old.numel() > 0 &&
               leaf::worth_copying_directly(old.nbytes())) {
      std::memcpy(leaf::mutable_bytes(old), leaf::bytes(window), old.nbytes());
      old.unsafeGetTensorImpl()->bump_version();
    } else {
      old.copy_(window);
    }
  }

  /// Adds the frames in `data` to the history, in `rows` or in all.
  TensorDict push(const Tensor& rows, const TensorDict& data, bool restarts) const {
    require_online();
    const leaf::Router router;
    for (size_t at = 0; at < keys_.in.size(); ++at) {
      const Tensor frame = data.tensor(keys_.in[at], kName);
      const Tensor old = options_.history.get(keys_.in[at]).tensor();
      Tensor window =
          restarts || !old.defined() ? first_window(frame) : next_window(router, old, frame);
      if (rows.defined() && old.defined() && old.sizes() == window.sizes())
        window = leaf::choose_rows(router, rows, window, old);
      remember(router, keys_.in[at], old, window);
      set(data, keys_.out[at], window);
    }
    return data;
  }

  /// For each step, the frame `distance` steps away. `available` counts the steps to the start of
  /// the episode, or to its end when looking ahead. If `frames` are those under "next", `earlier`
  /// has those at the root, which include the episode's first.
  Tensor frame_at(const Timeline& timeline, const Tensor& frames, const Tensor& earlier,
                  const Tensor& available, int64_t distance) const {
    const Tensor offsets =
        options_.looks_ahead ? available.clamp_max(distance) : available.clamp_max(distance).neg();
    Tensor frame = timeline.shifted(frames, offsets);
    if (earlier.defined())
      frame = leaf::where(unsqueezed_as(available.ge(distance), frame), frame,
                          timeline.shifted(earlier, offsets));
    if (!options_.padding) return frame;
    return leaf::where(
        unsqueezed_as(available.ge(earlier.defined() ? distance - 1 : distance), frame), frame,
        padding_for(frame));
  }

  /// Joins the frames of a stored rollout.
  TensorDict unfold(const TensorDict& data, const TransformKeys& keys) const {
    const Key& next = step_keys().next;
    const Timeline timeline(kName, data, options_.done_key);
    if (!options_.looks_ahead) data.at(Path(next) / options_.done_key, kName);
    const Tensor available =
        options_.looks_ahead ? timeline.steps_after() : timeline.steps_before();
    std::vector<int64_t> distances;
    distances.reserve(options_.count);
    for (int64_t at = 0; at < options_.count; ++at)
      distances.push_back(options_.looks_ahead ? at : options_.count - 1 - at);
    std::vector<Tensor> windows;
    for (const Path& key : keys.in) {
      const Tensor frames = data.tensor(key, kName);
      if (std::cmp_less(frames.dim() + options_.dim, data.dim()))
        fail(ErrorKind::Value, kName, ": dimension ", options_.dim, " of entry ", key,
             ", of shape ", frames.sizes(), ", is in the batch");
      const Path root(PathRef(key).slice(1));
      const bool has_root =
          key.front() == next && !options_.looks_ahead && std::ranges::count(keys.in, root) > 0;
      std::vector<Tensor> parts;
      parts.reserve(distances.size());
      for (const int64_t distance : distances)
        parts.push_back(frame_at(timeline, frames, has_root ? data.tensor(root, kName) : Tensor(),
                                 available, distance));
      windows.push_back(aten::cat(parts, options_.dim));
    }
    for (size_t at = 0; at < windows.size(); ++at) set(data, keys.out[at], windows[at]);
    if (!options_.mask_key) return data;
    std::vector<Tensor> is_padding(distances.size());
    std::ranges::transform(distances, is_padding.begin(),
                           [&](int64_t distance) { return available.lt(distance); });
    return set(data, *options_.mask_key, aten::stack(is_padding, -1));
  }

  TransformKeys keys_;
  CatFramesOptions options_;
};

}  // namespace

TransformPtr cat_frames(const TransformKeys& keys, CatFramesOptions options) {
  return std::make_shared<CatFrames>(keys, std::move(options));
}

}  // namespace tensorgrove::transforms
