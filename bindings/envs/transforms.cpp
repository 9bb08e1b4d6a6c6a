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

/// Each function makes a stage from the attributes of a Python transform.
namespace tensorgrove::python {
namespace {

using namespace transforms;

class Settings {
 public:
  explicit Settings(nb::handle shell) : transform_(shell) {}

  template <class T>
  T get(const char* name) const {
    const nb::object value = transform_.attr(name);
    if constexpr (std::same_as<T, bool>) {
      return is_true(value);
    } else {
      try {
        return load<T>(value);
      } catch (const Error& error) {
        fail(error.kind(), this->name(), ": ", name, ": ", error.what());
      }
    }
  }
  template <class T>
  std::optional<T> maybe(const char* name) const {
    return transform_.attr(name).is_none() ? std::nullopt : std::optional(get<T>(name));
  }
  Tensor tensor(const char* name) const { return maybe<Tensor>(name).value_or(Tensor()); }
  int64_t integer(const char* name) const { return pinned({get<SymInt>(name)}).front(); }
  std::vector<Path> paths(const char* name) const {
    return maybe<std::vector<Path>>(name).value_or(std::vector<Path>());
  }
  nb::object object(const char* name) const { return transform_.attr(name); }
  /// Looks the method up each time it is called.
  auto method(const char* name) const {
    return [shell = WeakTransform(transform_), name = nb::str(name)] { return shell.method(name); };
  }

  std::string name() const { return as_string(transform_.type().attr("__name__")); }
  TransformKeys keys() const {
    return {paths("in_keys"), paths("out_keys"), paths("in_keys_inv"), paths("out_keys_inv")};
  }

 private:
  nb::handle transform_;
};

TransformPtr make_auto_reset(const Settings& given) {
  const auto number = [&](const char* name) {
    const nb::object value = given.object(name);
    return value.is_none() ? std::nullopt : std::optional(as_scalar(value));
  };
  return auto_reset({number("fill_float"), number("fill_int"), number("fill_bool")},
                    given.get<TensorDict>("_state"));
}

TransformPtr make_dtype_cast(const Settings& given) {
  return dtype_cast(given.get<at::ScalarType>("dtype_in"), given.get<at::ScalarType>("dtype_out"),
                    given.get<bool>("_finds_keys") ? std::nullopt : std::optional(given.keys()));
}

TransformPtr make_image(const Settings& given) {
  return to_tensor_image(given.keys(), {.from_int = given.maybe<bool>("from_int"),
                                        .unsqueeze = given.get<bool>("unsqueeze"),
                                        .dtype = given.get<at::ScalarType>("dtype"),
                                        .shape_tolerant = given.get<bool>("shape_tolerant")});
}

TransformPtr make_cat_tensors(const Settings& given) {
  const TransformKeys keys = given.keys();
  if (keys.out.size() != 1) fail(ErrorKind::Value, "CatTensors needs exactly one out key");
  return cat_tensors({.keys = keys.in.empty() ? std::nullopt : std::optional(keys.in),
                      .out = keys.out.front(),
                      .dim = given.integer("dim"),
                      .drops_parts = given.get<bool>("_del_keys"),
                      .unsqueeze_if_missing = given.get<bool>("unsqueeze_if_oor")});
}

TransformPtr make_step_counter(const Settings& given) {
  return step_counter({.max_steps = given.object("max_steps").is_none()
                                        ? std::nullopt
                                        : std::optional(given.integer("max_steps")),
                       .truncated_key = given.get<std::string>("truncated_key"),
                       .count_key = given.get<std::string>("step_count_key"),
                       .updates_done = given.get<bool>("update_done")});
}

TransformPtr make_end_of_life(const Settings& given) {
  const auto count = given.method("_count_lives");
  return end_of_life({.count_lives = [=] { return Tensor(as_tensor(count()())); },
                      .flag_key = given.get<Path>("eol_key"),
                      .lives_key = given.get<Path>("lives_key"),
                      .done_key = given.get<Path>("done_key")});
}

TransformPtr make_primer(const Settings& given) {
  PrimerOptions options{.specs = given.get<Ref<Composite>>("primers"),
                        .is_random = given.get<bool>("random"),
                        .expands = given.maybe<bool>("expand_specs"),
                        .comes_before_reset = given.get<bool>("call_before_env_reset")};
  if (given.get<bool>("_has_one_function")) {
    options.values_for = [function = given.method("default_value")](const Tensor& rows) {
      return as_source("TensorDictPrimer", function()("reset"_a = to_python(rows)));
    };
  } else {
    options.value_of = [function = given.method("_default_for")](const Path& key) {
      return as_value(function()(to_python(key)));
    };
  }
  return primer(std::move(options));
}

TransformPtr make_cat_frames(const Settings& given) {
  const bool is_constant = given.get<std::string>("padding") == "constant";
  return cat_frames(
      given.keys(),
      {.count = given.integer("N"),
       .dim = given.integer("dim"),
       .padding =
           is_constant ? std::optional(as_scalar(given.object("padding_value"))) : std::nullopt,
       .history = given.get<TensorDict>("_state"),
       .done_key = given.get<Path>("done_key"),
       .looks_ahead = given.get<bool>("future"),
       .mask_key = given.maybe<Path>("mask_key"),
       .is_inverse = given.get<bool>("as_inverse")});
}

TransformPtr make_vec_norm(const Settings& given) {
  using Form = VecNormOptions::Form;
  const auto form = given.get<std::string>("_form");
  return std::make_shared<VecNorm>(
      given.keys(),
      VecNormOptions{.form = form == "sums"     ? Form::Sums
                             : form == "pooled" ? Form::PooledAverages
                             : form == "rows"   ? Form::Averages
                                                : Form::AveragesInData,
                     .decay = given.get<double>("decay"),
                     .eps = given.get<double>("eps"),
                     .is_frozen = given.get<bool>("frozen"),
                     .shapes = given.maybe<std::vector<c10::DimVector>>("shapes").value_or(
                         std::vector<c10::DimVector>()),
                     .statistics = given.get<TensorDict>("_state"),
                     .turn = given.tensor("_turn")});
}

TransformPtr make_action_mask(const Settings& given) {
  const std::vector<Path> keys = given.paths("in_keys");
  if (keys.size() != 2)
    fail(ErrorKind::Value, "ActionMask needs the keys of an action and of its mask");
  return action_mask(keys[0], keys[1]);
}

using Maker = std::pair<std::string_view, TransformPtr (*)(const Settings&)>;

const auto kMakers = std::to_array<Maker>({
    {"action_mask", make_action_mask},
    {"affine",
     [](const Settings& s) {
       return affine(s.name(), s.keys(), s.tensor("loc"), s.tensor("scale"),
                     s.get<bool>("standard_normal"));
     }},
    {"auto_reset", make_auto_reset},
    {"cat_frames", make_cat_frames},
    {"cat_tensors", make_cat_tensors},
    {"center_crop",
     [](const Settings& s) { return center_crop(s.keys(), s.integer("w"), s.integer("h")); }},
    {"clip",
     [](const Settings& s) { return clip(s.name(), s.keys(), s.tensor("low"), s.tensor("high")); }},
    {"device_cast",
     [](const Settings& s) {
       return device_cast(s.get<at::Device>("device"), s.maybe<at::Device>("orig_device"),
                          s.keys());
     }},
    {"dtype_cast", make_dtype_cast},
    {"end_of_life", make_end_of_life},
    {"exclude",
     [](const Settings& s) {
       return transforms::exclude(s.paths("excluded_keys"), s.get<bool>("inverse"));
     }},
    {"flatten",
     [](const Settings& s) {
       return transforms::flatten(s.keys(), s.integer("first_dim"), s.integer("last_dim"));
     }},
    {"frame_skip", [](const Settings& s) { return frame_skip(s.integer("frame_skip")); }},
    {"gray_scale", [](const Settings& s) { return gray_scale(s.keys()); }},
    {"init_tracker",
     [](const Settings& s) { return init_tracker(s.get<std::string>("init_key")); }},
    {"linearise_rewards",
     [](const Settings& s) { return linearise_rewards(s.keys(), s.tensor("weights")); }},
    {"noop_reset",
     [](const Settings& s) { return noop_reset(s.integer("noops"), s.get<bool>("random")); }},
    {"permute",
     [](const Settings& s) {
       return transforms::permute(s.keys(), s.get<c10::DimVector>("dims"));
     }},
    {"primer", make_primer},
    {"rename",
     [](const Settings& s) { return transforms::rename(s.keys(), s.get<bool>("create_copy")); }},
    {"resize",
     [](const Settings& s) {
       return resize(s.keys(), s.integer("w"), s.integer("h"), s.get<std::string>("interpolation"));
     }},
    {"reward_clipping",
     [](const Settings& s) {
       return clip(s.name(), s.keys(), s.tensor("clamp_min"), s.tensor("clamp_max"));
     }},
    {"reward_sum",
     [](const Settings& s) {
       return reward_sum({s.paths("_in_keys"), s.paths("_out_keys")}, s.get<bool>("reward_spec"));
     }},
    {"select",
     [](const Settings& s) {
       return transforms::select(s.paths("selected_keys"), s.get<bool>("keep_reward_keys"),
                                 s.get<bool>("keep_done_keys"));
     }},
    {"sign", [](const Settings& s) { return transforms::sign(s.keys()); }},
    {"squeeze", [](const Settings& s) { return transforms::squeeze(s.keys(), s.integer("dim")); }},
    {"step_counter", make_step_counter},
    {"to_tensor_image", make_image},
    {"unsqueeze",
     [](const Settings& s) { return transforms::unsqueeze(s.keys(), s.integer("dim")); }},
    {"vec_norm", make_vec_norm},
});

}  // namespace

void bind_transforms(nb::module_& module) {
  module.def(
      "make_stage",
      [](const std::string& kind, nb::handle shell) {
        const auto* maker = std::ranges::find(kMakers, kind, &Maker::first);
        if (maker == kMakers.end()) fail(ErrorKind::Value, "there is no compiled transform ", kind);
        TransformPtr transform = maker->second(Settings(shell));
        return Stage{std::move(transform), Snapshot(shell.attr("_mutable_settings")())};
      },
      "kind"_a, "shell"_a);
}

}  // namespace tensorgrove::python
