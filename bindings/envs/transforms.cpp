#include "envs/bind.h"
#include "envs/stage.h"
#include "specs/spec_types.h"
#include "tensorgrove/transforms/actions.h"
#include "tensorgrove/transforms/auto_reset.h"
#include "tensorgrove/transforms/episodes.h"
#include "tensorgrove/transforms/frames.h"
#include "tensorgrove/transforms/keys.h"
#include "tensorgrove/transforms/primer.h"
#include "tensorgrove/transforms/shapes.h"
#include "tensorgrove/transforms/values.h"
#include "tensorgrove/transforms/vec_norm.h"

/// Calls the factory of a built-in transform with the attributes of its Python object.
namespace tensorgrove::python {
namespace {

using namespace transforms;

/// Converts attributes, and names the transform and the attribute in errors.
class Settings {
 public:
  explicit Settings(nb::handle transform) : transform_(transform) {}

  template <class T>
  T get(const char* name) const {
    const nb::object value = transform_.attr(name);
    try {
      if constexpr (std::same_as<T, at::Scalar>) {
        return as_scalar(value);
      } else if constexpr (std::same_as<T, int64_t>) {
        return pinned({load<SymInt>(value)}).front();
      } else if constexpr (std::same_as<T, bool>) {
        return is_true(value);
      } else {
        return load<T>(value);
      }
    } catch (const Error& error) {
      fail(error.kind(), as_string(transform_.type().attr("__name__")), ": ", name, ": ",
           error.what());
    }
  }
  template <class T>
  std::optional<T> maybe(const char* name) const {
    return transform_.attr(name).is_none() ? std::nullopt : std::optional(get<T>(name));
  }
  bool flag(const char* name) const { return get<bool>(name); }
  int64_t integer(const char* name) const { return get<int64_t>(name); }
  std::string text(const char* name) const { return get<std::string>(name); }
  Tensor tensor(const char* name) const { return maybe<Tensor>(name).value_or(Tensor()); }
  std::vector<Path> paths(const char* name) const {
    return maybe<std::vector<Path>>(name).value_or(std::vector<Path>());
  }
  TransformKeys keys() const {
    return {paths("in_keys"), paths("out_keys"), paths("in_keys_inv"), paths("out_keys_inv")};
  }
  /// Looks the method up each time it is called.
  auto method(const char* name) const {
    return [owner = WeakTransform(transform_), name = nb::str(name)] { return owner.method(name); };
  }

 private:
  nb::handle transform_;
};

// Each of these returns null for a `kind` that is not in its group.

TransformPtr make_value_transform(std::string_view kind, const Settings& s) {
  if (kind == "ObservationNorm")
    return observation_norm(s.keys(), s.tensor("loc"), s.tensor("scale"),
                            s.flag("standard_normal"));
  if (kind == "RewardScaling")
    return reward_scaling(s.tensor("loc"), s.tensor("scale"), s.keys(), s.flag("standard_normal"));
  if (kind == "ClipTransform") return clip_transform(s.keys(), s.tensor("low"), s.tensor("high"));
  if (kind == "RewardClipping")
    return reward_clipping(s.tensor("clamp_min"), s.tensor("clamp_max"), s.keys());
  if (kind == "SignTransform") return sign_transform(s.keys());
  if (kind == "LineariseRewards") return linearise_rewards(s.keys(), s.tensor("weights"));
  if (kind == "DTypeCastTransform" || kind == "DoubleToFloat")
    return dtype_cast_transform(s.get<at::ScalarType>("dtype_in"),
                                s.get<at::ScalarType>("dtype_out"),
                                s.flag("_finds_keys") ? std::nullopt : std::optional(s.keys()));
  if (kind == "DeviceCastTransform")
    return device_cast_transform(s.get<at::Device>("device"), s.maybe<at::Device>("orig_device"),
                                 s.keys());
  if (kind != "VecNorm" && kind != "VecNormV2") return nullptr;
  using Shapes = std::vector<c10::DimVector>;
  VecNormOptions options{.decay = s.get<double>("decay"),
                         .eps = s.get<double>("eps"),
                         .is_frozen = s.flag("frozen"),
                         .shapes = s.maybe<Shapes>("shapes").value_or(Shapes()),
                         .statistics = s.get<TensorDict>("_state"),
                         .spin_lock = s.tensor("_turn")};
  if (kind == "VecNorm") return vec_norm(s.keys(), std::move(options));
  options.stateful = s.flag("stateful");
  options.reduce_batch_dims = s.flag("reduce_batch_dims");
  return vec_norm_v2(s.keys(), std::move(options));
}

TransformPtr make_shape_transform(std::string_view kind, const Settings& s) {
  if (kind == "FlattenObservation")
    return flatten_observation(s.keys(), s.integer("first_dim"), s.integer("last_dim"));
  if (kind == "UnsqueezeTransform") return unsqueeze_transform(s.keys(), s.integer("dim"));
  if (kind == "SqueezeTransform") return squeeze_transform(s.keys(), s.integer("dim"));
  if (kind == "PermuteTransform") return permute_transform(s.keys(), s.get<c10::DimVector>("dims"));
  if (kind == "GrayScale") return gray_scale(s.keys());
  if (kind == "CenterCrop") return center_crop(s.keys(), s.integer("w"), s.integer("h"));
  if (kind == "Resize")
    return resize(s.keys(), s.integer("w"), s.integer("h"), s.text("interpolation"));
  if (kind != "ToTensorImage") return nullptr;
  return to_tensor_image(s.keys(), {.from_int = s.maybe<bool>("from_int"),
                                    .unsqueeze = s.flag("unsqueeze"),
                                    .dtype = s.get<at::ScalarType>("dtype"),
                                    .shape_tolerant = s.flag("shape_tolerant")});
}

TransformPtr make_key_transform(std::string_view kind, const Settings& s) {
  if (kind == "RenameTransform") return rename_transform(s.keys(), s.flag("create_copy"));
  if (kind == "ExcludeTransform")
    return exclude_transform(s.paths("excluded_keys"), s.flag("inverse"));
  if (kind == "SelectTransform")
    return select_transform(s.paths("selected_keys"), {.keep_rewards = s.flag("keep_reward_keys"),
                                                       .keep_dones = s.flag("keep_done_keys")});
  if (kind != "CatTensors") return nullptr;
  const TransformKeys keys = s.keys();
  if (keys.out.size() != 1) fail(ErrorKind::Value, "CatTensors needs exactly one out key");
  return cat_tensors({.keys = keys.in,
                      .out = keys.out.front(),
                      .dim = s.integer("dim"),
                      .drops_parts = s.flag("_del_keys"),
                      .unsqueeze_if_missing = s.flag("unsqueeze_if_oor")});
}

TransformPtr make_action_transform(std::string_view kind, const Settings& s) {
  if (kind == "FrameSkipTransform") return frame_skip_transform(s.integer("frame_skip"));
  if (kind == "NoopResetEnv") return noop_reset_env(s.integer("noops"), s.flag("random"));
  if (kind != "ActionMask") return nullptr;
  const std::vector<Path> keys = s.paths("in_keys");
  if (keys.size() != 2)
    fail(ErrorKind::Value, "ActionMask needs the keys of an action and of its mask");
  return action_mask(keys[0], keys[1]);
}

TransformPtr make_episode_transform(std::string_view kind, const Settings& s) {
  if (kind == "InitTracker") return init_tracker(s.text("init_key"));
  if (kind == "RewardSum")
    return reward_sum({s.paths("_in_keys"), s.paths("_out_keys")}, s.flag("reward_spec"));
  if (kind == "StepCounter")
    return step_counter({.max_steps = s.maybe<int64_t>("max_steps"),
                         .truncated_key = s.text("truncated_key"),
                         .count_key = s.text("step_count_key"),
                         .updates_done = s.flag("update_done")});
  if (kind == "AutoResetTransform")
    return auto_reset_transform({.fill_float = s.maybe<at::Scalar>("fill_float"),
                                 .fill_int = s.maybe<at::Scalar>("fill_int"),
                                 .fill_bool = s.maybe<at::Scalar>("fill_bool"),
                                 .state = s.get<TensorDict>("_state")});
  if (kind == "EndOfLifeTransform") {
    const auto count = s.method("_count_lives");
    return end_of_life_transform({.count_lives = [=] { return Tensor(as_tensor(count()())); },
                                  .flag_key = s.get<Path>("eol_key"),
                                  .lives_key = s.get<Path>("lives_key"),
                                  .done_key = s.get<Path>("done_key")});
  }
  if (kind == "CatFrames") {
    const bool is_constant = s.text("padding") == "constant";
    return cat_frames(
        s.keys(),
        {.count = s.integer("N"),
         .dim = s.integer("dim"),
         .padding = is_constant ? std::optional(s.get<at::Scalar>("padding_value")) : std::nullopt,
         .history = s.get<TensorDict>("_state"),
         .done_key = s.get<Path>("done_key"),
         .looks_ahead = s.flag("future"),
         .mask_key = s.maybe<Path>("mask_key"),
         .is_inverse = s.flag("as_inverse")});
  }
  if (kind != "TensorDictPrimer") return nullptr;
  PrimerOptions options{.specs = s.get<Ref<Composite>>("primers"),
                        .is_random = s.flag("random"),
                        .expands = s.maybe<bool>("expand_specs"),
                        .comes_before_reset = s.flag("call_before_env_reset")};
  if (s.flag("_has_one_function")) {
    options.values_for = [function = s.method("default_value")](const Tensor& rows) {
      return as_source("TensorDictPrimer", function()("reset"_a = to_python(rows)));
    };
  } else {
    options.value_of = [function = s.method("_default_for")](const Path& key) {
      return as_value(function()(to_python(key)));
    };
  }
  return tensordict_primer(std::move(options));
}

Stage make_stage(const std::string& kind, nb::handle transform) {
  for (const auto make : {make_value_transform, make_shape_transform, make_key_transform,
                          make_action_transform, make_episode_transform}) {
    if (TransformPtr made = make(kind, Settings(transform)))
      return {std::move(made), Snapshot(transform.attr("_mutable_settings")())};
  }
  fail(ErrorKind::Value, "there is no compiled transform ", kind);
}

}  // namespace

void bind_transforms(nb::module_& module) {
  module.def("make_stage", &make_stage, "kind"_a, "transform"_a);
}

}  // namespace tensorgrove::python
