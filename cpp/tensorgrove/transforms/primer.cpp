#include "tensorgrove/transforms/primer.h"

#include "tensorgrove/env/done.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rebatch.h"
#include "tensorgrove/specs/transform.h"
#include "tensorgrove/transforms/dtypes.h"

namespace tensorgrove::transforms {
namespace {

constexpr const char* kName = "TensorDictPrimer";

class Primer final : public BorrowingTransform {
 public:
  explicit Primer(PrimerOptions options)
      : options_(std::move(options)), leaves_(options_.specs->leaves()) {
    for (const SpecItem& leaf : leaves_) {
      if (!leaf.spec) fail(ErrorKind::Value, kName, ": the entry ", leaf.path, " has no spec");
    }
  }

  TensorDict before_reset(const Context& context, TensorDict input) override {
    if (!options_.comes_before_reset) return input;
    const EnvSpecs& specs = context.required_parent(kName).specs();
    if (!input.defined())
      input = make_node({.batch = to_shape(specs.batch_size()), .device = specs.device()});
    return prime(context, input, input);
  }

  TensorDict reset(const Context& context, const TensorDict& input, TensorDict fresh) override {
    return options_.comes_before_reset ? step(context, input, std::move(fresh))
                                       : prime(context, input, fresh);
  }

  TensorDict step(const Context& /*context*/, const TensorDict& input, TensorDict next) override {
    for (const SpecItem& leaf : leaves_) {
      if (!next.contains(leaf.path)) set(next, leaf.path, input.at(leaf.path, kName));
    }
    return next;
  }

  Purity purity() const override { return Purity::Steps; }

  TensorDict forward(const Context& context, TensorDict data) override {
    return prime(context, {}, data);
  }

  TensorDict replay(const Context& context, TensorDict rollout) override {
    const Ref<Composite> specs = fitted(context);
    if (rollout.dim() == 0)
      fail(ErrorKind::Value, kName, ": a rollout needs a batch dimension for time");
    const size_t rank = std::min(specs->shape().size(), rollout.dim() - 1);
    const TensorDict first =
        values(context, {}, *specs,
               pinned(ShapeRef(rollout.batch_size()).slice(0, rollout.dim() - 1 - rank)));
    for (const Item& item : leaves(first)) {
      const TensorDict one =
          set(make_node({.batch = without_dim(rollout.batch_size(), rollout.dim() - 1)}), item.path,
              item.value);
      const Value spread = clone(expand(unsqueeze(one, -1), rollout.batch_size())).at(item.path);
      for (const Path& key : {item.path, Path(step_keys().next) / item.path}) {
        if (!rollout.contains(key)) set(rollout, key, spread);
      }
    }
    return rollout;
  }

  void transform_specs(const Context& /*context*/, EnvSpecs& specs) override {
    const Ref<Composite> own = fitted(specs);
    for (const auto& [key, spec] : own->items({.nested = true})) {
      for (const Role role :
           {Role::Observation, find_spec(specs, Role::Action, key) ? Role::Action : Role::State}) {
        if (as_composite(spec) == nullptr) {
          put_spec(specs, role, key, spec);
        } else if (!find_spec(specs, role, key)) {
          put_spec(specs, role, key, make_ref<Composite>(spec->shape(), spec->device()));
        }
      }
    }
  }

  void visit(Visitor visitor) const override {
    options_.specs->visit_as_child(visitor);
    for (const SpecItem& leaf : leaves_) leaf.spec->visit_as_child(visitor);
  }

 private:
  /// The specs with the batch size and the device of the environment, if there is one.
  Ref<Composite> fitted(const Context& context) const {
    return context.parent != nullptr ? fitted(context.parent->specs()) : options_.specs;
  }
  Ref<Composite> fitted(const EnvSpecs& env) const {
    Ref<Spec> specs = options_.specs;
    const Shape batch = to_shape(env.batch_size());
    if (!starts_with(to_shape(specs->shape()), batch)) {
      if (!options_.expands) refuse_if_ambiguous(batch);
      specs = options_.expands.value_or(true)
                  ? expand(specs, concat(batch, to_shape(specs->shape())))
                  : composite(options_.specs->items(), env.batch_size(), specs->device());
    }
    return Ref(as_composite(to(specs, {.device = env.device()})));
  }

  /// Shapes that all start with the batch size may include it, or be those of one row.
  void refuse_if_ambiguous(const Shape& batch) const {
    if (leaves_.empty()) return;
    for (const SpecItem& leaf : leaves_) {
      if (!starts_with(to_shape(leaf.spec->shape()), batch)) return;
    }
    const SpecItem& first = leaves_.front();
    const Shape shape = to_shape(first.spec->shape());
    fail(ErrorKind::Runtime, kName, ": the shape ", ShapeRef(shape), " of ", first.path,
         " starts with the batch size ", ShapeRef(batch),
         ". Pass expand_specs=False if it includes that, or True for an entry of shape ",
         ShapeRef(concat(batch, shape)), ".");
  }

  Value checked(const Path& key, const Spec& spec, const Value& value) const {
    if (!spec.is_in(value))
      fail(ErrorKind::Value, kName, ": the default value of ", key, " is not in its spec,\n",
           spec.repr());
    return value;
  }

  TensorDict values(const Context& context, const TensorDict& input, const Composite& specs,
                    c10::IntArrayRef lead) const {
    TensorDict result = (options_.is_random ? specs.rand(lead) : specs.zero(lead)).node();
    if (options_.values_for) {
      Tensor rows = context.parent != nullptr ? reset_rows(*context.parent->specs().plan(), input,
                                                           input.defined() ? input.dim() : 0)
                                              : Tensor();
      const bool is_partial = rows.defined() && !all_set(rows);
      if (!rows.defined())
        rows = leaf::zeros(leaf::Router(), pinned(result.batch_size()), at::kBool, specs.device())
                   .fill_(true);
      const TensorDict given = options_.values_for(rows);
      if (is_partial) {
        assign(result, IndexItem(rows), given);
      } else {
        for (const auto& [key, spec] : specs.leaves())
          set(result, key, checked(key, *spec, given.at(key, kName)));
      }
    } else if (options_.value_of && !options_.is_random) {
      for (const auto& [key, spec] : specs.leaves()) {
        const Value value = options_.value_of(key);
        const Value blank = result.at(key);
        if (!value.is_tensor() || value.tensor().dim() > 0) {
          set(result, key, checked(key, *spec, value));
        } else if (blank.is_tensor()) {
          const Tensor& target = blank.tensor();
          target.copy_(filler_for(kName, "default_value", value.tensor().item(), target));
        }
      }
    }
    return result;
  }

  TensorDict prime(const Context& context, const TensorDict& input, const TensorDict& data) const {
    return update(data, values(context, input, *fitted(context), context.lead_of(data)));
  }

  PrimerOptions options_;
  std::vector<SpecItem> leaves_;
};

}  // namespace

TransformPtr tensordict_primer(PrimerOptions options) {
  if (!options.specs) fail(ErrorKind::Value, kName, ": specs must be given");
  return std::make_shared<Primer>(std::move(options));
}

}  // namespace tensorgrove::transforms
