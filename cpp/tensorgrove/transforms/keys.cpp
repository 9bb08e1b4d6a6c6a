#include "tensorgrove/transforms/keys.h"

#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/ops/replace_contents.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/transforms/dtypes.h"

namespace tensorgrove::transforms {
namespace {

class Rename final : public PureTransform {
 public:
  Rename(const TransformKeys& keys, bool keeps_originals)
      : keys_(keys.paired(kName)), keeps_originals_(keeps_originals) {
    for (const Path& key : keys_.in) {
      if (std::ranges::count(keys_.out, key) > 0)
        fail(ErrorKind::Value, kName, ": the key ", key,
             " is among both the in_keys and the out_keys");
    }
  }

  TensorDict call(const Context& context, TensorDict data) override {
    return move(context, data, keys_.in, keys_.out);
  }
  TensorDict invert(const Context& context, TensorDict input) override {
    return move(context, input, keys_.out_inv, keys_.in_inv);
  }
  bool inverts() const override { return !keys_.in_inv.empty(); }

  TensorDict before_reset(const Context& context, TensorDict input) override {
    // If done flags were moved, the parent expects their reset mask beside the original keys.
    for (size_t at = 0; at < keys_.in.size() && input.defined() && context.parent != nullptr;
         ++at) {
      const Path inner = Path(keys_.in[at].parent()) / step_keys().reset;
      const Path outer = Path(keys_.out[at].parent()) / step_keys().reset;
      if (find_spec(context.parent->specs(), Role::Done, keys_.in[at]) && input.contains(outer) &&
          !input.contains(inner))
        set(input, inner, input.at(outer));
    }
    return input;
  }

  TensorDict replay(const Context& context, TensorDict rollout) override {
    return move(context.tolerant(), Transform::replay(context, std::move(rollout)), keys_.in_inv,
                keys_.out_inv);
  }

  void transform_specs(const Context& /*context*/, EnvSpecs& specs) override {
    const auto move_specs = [&](c10::ArrayRef<Role> roles, c10::ArrayRef<Path> from,
                                c10::ArrayRef<Path> to) {
      for (const Role role : roles) {
        for (size_t at = 0; at < from.size(); ++at) {
          const Ref<Spec> spec = find_spec(specs, role, from[at]);
          if (!spec) continue;
          if (!keeps_originals_) specs.full(role)->pop(from[at]);
          put_spec(specs, role, to[at], spec);
          for (ActionMasking& masking : specs.maskings) {
            Path& key = role == Role::Action ? masking.action : masking.mask;
            if (key == from[at]) key = to[at];
          }
        }
      }
    };
    move_specs(kOutputRoles, keys_.in, keys_.out);
    move_specs(kInputRoles, keys_.in_inv, keys_.out_inv);
  }

 private:
  static constexpr const char* kName = "RenameTransform";

  TensorDict move(const Context& context, const TensorDict& data, c10::ArrayRef<Path> from,
                  c10::ArrayRef<Path> to) const {
    return for_each_dense(data, [&](const TensorDict& dense) {
      for (size_t at = 0; at < from.size(); ++at) {
        if ((context.is_tolerant && !dense.contains(from[at])) || from[at] == to[at]) continue;
        const Value value = dense.at(from[at], kName);
        keeps_originals_ ? set(dense, to[at], value) : rename_key_(dense, from[at], to[at]);
      }
      return dense;
    });
  }

  TransformKeys keys_;
  bool keeps_originals_;
};

class Select final : public PureTransform {
 public:
  Select(std::vector<Path> keys, SelectOptions options)
      : keys_(std::move(keys)), options_(options) {}

  TensorDict call(const Context& context, TensorDict data) override {
    return select(data,
                  kept(context.parent != nullptr ? context.parent->specs().plan().get() : nullptr),
                  IfMissing::Skip);
  }

  TensorDict replay(const Context& context, TensorDict rollout) override {
    const std::vector<Path> actions = context.parent != nullptr
                                          ? context.parent->specs().plan()->keys_of(Role::Action)
                                          : std::vector{Path(step_keys().action)};
    return update(Transform::replay(context, rollout), select(rollout, actions, IfMissing::Skip));
  }

  void transform_specs(const Context& /*context*/, EnvSpecs& specs) override {
    const std::vector<Path> keys = kept(specs.copy().plan().get());
    for (const Role role : kOutputRoles) {
      for (const SpecItem& item :
           specs.full(role)->items({.nested = true, .order = WalkOrder::ChildrenFirst})) {
        const auto covers = [&](const Path& key) {
          return is_under(item.path, key) || is_under(key, item.path);
        };
        if (std::ranges::none_of(keys, covers)) specs.full(role)->pop(item.path);
      }
    }
  }

 private:
  std::vector<Path> kept(const StepPlan* plan) const {
    const StepKeys& usual = step_keys();
    std::vector<Path> keys = keys_;
    const auto add = [&](Role role, const std::vector<Path>& fallback) {
      std::ranges::copy(plan != nullptr ? plan->keys_of(role) : fallback, std::back_inserter(keys));
    };
    add(Role::State, {});
    if (options_.keep_rewards) add(Role::Reward, {usual.reward});
    if (options_.keep_dones) add(Role::Done, {usual.done, usual.terminated, usual.truncated});
    return keys;
  }

  std::vector<Path> keys_;
  SelectOptions options_;
};

class Exclude final : public PureTransform {
 public:
  Exclude(std::vector<Path> keys, bool inverse) : keys_(std::move(keys)), inverse_(inverse) {}

  TensorDict call(const Context& /*context*/, TensorDict data) override {
    return inverse_ ? data : exclude(data, keys_);
  }
  TensorDict invert(const Context& /*context*/, TensorDict input) override {
    return inverse_ ? exclude(input, keys_) : input;
  }
  bool inverts() const override { return inverse_; }

  void transform_specs(const Context& context, EnvSpecs& specs) override {
    for (const Path& key : inverse_ ? std::vector<Path>() : keys_) {
      bool is_known = context.is_tolerant;
      for (const Role role : kOutputRoles) {
        if (!find_spec(specs, role, key)) continue;
        specs.full(role)->pop(key);
        is_known = true;
      }
      if (!is_known) fail(ErrorKind::Key, "ExcludeTransform: the environment has no output ", key);
    }
  }

 private:
  std::vector<Path> keys_;
  bool inverse_;
};

class CatTensors final : public PureTransform {
 public:
  explicit CatTensors(CatOptions options) : options_(std::move(options)) {}

  TensorDict call(const Context& context, TensorDict data) override {
    const std::vector<Path> keys =
        options_.keys.empty()
            ? vectors_in(context.required_parent("CatTensors with no in_keys").specs())
            : options_.keys;
    return for_each_dense(data, [&](const TensorDict& dense) {
      std::vector<Tensor> parts;
      for (const Path& key : keys) {
        parts.push_back(read_tensor(kName, context, dense, key));
        if (!parts.back().defined()) return dense;
      }
      const Tensor whole = joined(keys, std::move(parts));
      return set(
          options_.drops_parts ? replace_contents(kName, dense, exclude(dense, keys)) : dense,
          options_.out, whole);
    });
  }

  void transform_specs(const Context& context, EnvSpecs& specs) override {
    const std::vector<Path> keys = options_.keys.empty() ? vectors_in(specs) : options_.keys;
    std::vector<Tensor> parts;
    bool varies = false;
    for (const Path& key : keys) {
      const Ref<Spec> spec = find_spec(specs, Role::Observation, key);
      if (!spec && context.is_tolerant) return;
      if (!spec || !spec->zero().is_tensor())
        fail(ErrorKind::Value, kName, ": the environment has no tensor ", key,
             " among its observations");
      parts.push_back(spec->zero().tensor());
      varies = varies || spec->is_dynamic();
    }
    const Tensor whole = joined(keys, std::move(parts));
    c10::DimVector shape(whole.sizes());
    if (varies) shape[wrap_dim(kName, options_.dim, shape.size())] = kRagged;
    for (const Path& key : options_.drops_parts ? keys : std::vector<Path>()) {
      if (find_spec(specs, Role::Observation, key)) specs.full(Role::Observation)->pop(key);
    }
    put_spec(specs, Role::Observation, options_.out,
             unbounded(shape, {.dtype = whole.scalar_type(), .device = whole.device()}));
  }

 private:
  static constexpr const char* kName = "CatTensors";

  static std::vector<Path> vectors_in(const EnvSpecs& specs) {
    std::vector<Path> keys;
    for (const auto& [key, spec] : specs.full(Role::Observation)->specified_leaves()) {
      if (spec->shape().size() == specs.batch_size().size() + 1) keys.push_back(key);
    }
    std::ranges::sort(keys, {}, [](const Path& key) { return key.join("\n"); });
    return keys;
  }

  Tensor joined(c10::ArrayRef<Path> keys, std::vector<Tensor> parts) const {
    if (parts.empty()) fail(ErrorKind::Value, kName, ": there is no entry to concatenate");
    const auto model = std::ranges::max_element(parts, {}, &Tensor::dim) - parts.begin();
    const int64_t rank = parts[model].dim();
    const auto dim = static_cast<int64_t>(wrap_dim(
        kName, options_.dim, std::max<int64_t>(rank, options_.unsqueeze_if_missing ? 1 : 0)));
    for (Tensor& part : parts) {
      if (options_.unsqueeze_if_missing && part.dim() < std::max<int64_t>(rank, 1))
        part = part.unsqueeze(std::min(dim, part.dim()));
    }
    for (const Tensor& part : parts) {
      const auto others = [&](const Tensor& tensor) {
        return without_dim(tensor.sym_sizes(), dim);
      };
      if (part.dim() <= dim || part.dim() != parts[model].dim() ||
          !same_shape(others(part), others(parts[model]))) {
        fail(ErrorKind::Runtime, kName, ": entry ", keys[&part - parts.data()], " of shape ",
             part.sizes(), " cannot be joined with ", keys[model], " of shape ",
             parts[model].sizes(), " along dimension ", options_.dim);
      }
    }
    at::ScalarType dtype = parts.front().scalar_type();
    for (const Tensor& part : parts) dtype = common_dtype(dtype, part.scalar_type());
    for (Tensor& part : parts) {
      if (part.scalar_type() != dtype) part = part.to(dtype);
    }
    return leaf::join(leaf::Router(), parts, dim, leaf::Joining::Cat);
  }

  CatOptions options_;
};

}  // namespace

TransformPtr rename_transform(const TransformKeys& keys, bool keeps_originals) {
  return std::make_shared<Rename>(keys, keeps_originals);
}

TransformPtr select_transform(std::vector<Path> keys, SelectOptions options) {
  return std::make_shared<Select>(std::move(keys), options);
}

TransformPtr exclude_transform(std::vector<Path> keys, bool inverse) {
  return std::make_shared<Exclude>(std::move(keys), inverse);
}

TransformPtr cat_tensors(CatOptions options) {
  return std::make_shared<CatTensors>(std::move(options));
}

}  // namespace tensorgrove::transforms
