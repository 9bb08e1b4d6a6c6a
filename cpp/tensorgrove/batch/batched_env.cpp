#include "tensorgrove/batch/batched_env.h"

#include "tensorgrove/env/done.h"
#include "tensorgrove/env/in_use.h"
#include "tensorgrove/leaf/masks.h"
#include "tensorgrove/ops/create.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/partition.h"
#include "tensorgrove/specs/stacked.h"

namespace tensorgrove {
namespace {

using batch::Command;
using batch::Field;
using batch::header_of;
using batch::Payload;

bool is_active(std::byte* block) { return header_of(block).command != Command::Skip; }

EnvSpecs stack_specs(std::span<EnvSpecs> members, std::optional<at::Device> device) {
  const EnvSpecs& first = members.front();
  for (size_t at = 0; at < members.size(); ++at) {
    if (members[at].batch_size() != first.batch_size()) {
      fail(ErrorKind::Runtime, "the environments of a batch must have one batch size, but number ",
           at, " has ", c10::IntArrayRef(members[at].batch_size()), " and the first ",
           c10::IntArrayRef(first.batch_size()));
    }
  }
  if (!device && std::ranges::all_of(
                     members, [&](const EnvSpecs& own) { return own.device() == first.device(); }))
    device = first.device();
  c10::DimVector sizes{std::ssize(members)};
  sizes.append(first.batch_size());
  EnvSpecs specs = EnvSpecs::exact(sizes, device);
  for (const Role role : kRoles) {
    std::vector<Ref<Spec>> parts;
    for (const EnvSpecs& own : members) parts.emplace_back(own.full(role));
    specs.set(role, stack(parts));
  }
  specs.maskings = first.maskings;
  return specs;
}

bool needs_lazy_stacks(const EnvSpecs& specs) {
  return std::ranges::any_of(kRoles, [&](Role role) {
    const Ref<Composite> all = specs.full(role);
    return all->ragged_dim() || std::ranges::any_of(all->leaves(), [](const SpecItem& leaf) {
             return leaf.spec && leaf.spec->is_dynamic();
           });
  });
}

/// Writes `data` into `blocks`, and returns what must go beside them; undefined if nothing.
TensorDict send(const batch::Executor& executor, const batch::BlockLayout& layout,
                const TensorDict& data, batch::Blocks blocks, bool steps) {
  const bool only_actions = steps && std::ranges::all_of(blocks.list, [](std::byte* block) {
                              return header_of(block).reads_only_actions;
                            });
  const c10::ArrayRef<Field> fields = layout.inputs;
  const size_t count = only_actions ? layout.action_count : fields.size();
  const bool stays_here = executor.is_local() && !only_actions;
  std::vector<Path> packed =
      pack(fields.slice(0, count), data, blocks,
           stays_here ? batch::TensorFilter::Plain : batch::TensorFilter::Any);
  for (const Field& field : fields.slice(count)) {
    for (std::byte* block : blocks.list) field.mark(block, false);
  }
  if (only_actions && packed.size() == count) return {};
  const size_t leaves = batch::count_leaves(data);
  if (packed.size() < leaves && !executor.is_local()) pack_inline(layout, data, blocks, packed);
  if (packed.size() == leaves) return {};
  const TensorDict extras = exclude(data, packed);
  if (is_empty(extras)) return {};
  return executor.is_local() ? without_empty(extras) : detach(without_empty(extras));
}

}  // namespace

batch::Executor::Executor(std::span<EnvSpecs> specs) : layouts(specs.begin(), specs.end()) {
  if (specs.empty()) fail(ErrorKind::Value, "a batch needs at least one environment");
}

void BatchedEnv::attach(std::shared_ptr<batch::Executor> executor, std::span<EnvSpecs> specs,
                        std::optional<at::Device> device) {
  const EnvSpecs stacked = stack_specs(specs, device);
  this->specs().assign(stacked);
  is_lazy_ = needs_lazy_stacks(stacked);
  is_uniform_ =
      std::ranges::count(executor->layouts, executor->layouts.front()) == std::ssize(specs);
  member_specs_.clear();
  for (const EnvSpecs& own : specs) member_specs_.push_back(own.copy());
  executor_ = std::move(executor);
  is_closed = false;
}

void BatchedEnv::close() {
  Env::close();
  const auto detached = std::move(executor_);
}

void BatchedEnv::visit(Visitor visitor) const {
  Env::visit(visitor);
  if (executor_) executor_->visit(visitor);
}

void BatchedEnv::scatter(batch::Executor& executor, const TensorDict& input, bool steps,
                         std::span<Payload> payloads) const {
  const bool goes_whole = is_uniform_ && !input->is_lazy();
  const TensorDict left = goes_whole ? send(executor, executor.layouts.front(), input,
                                            {.list = executor.blocks, .is_stacked = true}, steps)
                                     : input;
  if (!left.defined()) return;
  for (size_t at = 0; at < payloads.size(); ++at) {
    if (!is_active(executor.blocks[at])) continue;
    const TensorDict row = index(left, {static_cast<int64_t>(at)});
    payloads[at].extras = goes_whole ? row
                                     : send(executor, executor.layouts[at], row,
                                            {.list = {&executor.blocks[at], 1}}, steps);
  }
}

TensorDict BatchedEnv::gather(const batch::Executor& executor, bool steps,
                              std::span<Payload> payloads, Targets targets) const {
  const auto first = std::ranges::find_if(executor.blocks, is_active);
  const batch::BlockLayout& layout = executor.layouts.front();
  const auto is_like_first = [&](std::byte* block) {
    return !is_active(block) || std::ranges::all_of(layout.outputs, [&](const Field& field) {
      return field.is_in(block) == field.is_in(*first);
    });
  };
  const bool stacks = is_uniform_ && !is_lazy_ && first != executor.blocks.end();
  if (stacks && std::ranges::none_of(payloads, &TensorDict::defined, &Payload::extras) &&
      std::ranges::all_of(executor.blocks, is_like_first)) {
    const batch::Blocks all{.list = executor.blocks, .is_stacked = true};
    const auto is_expected = [&](const Field& field, const Slot* target) {
      return field.is_in(*first) == (target != nullptr);
    };
    if (targets.empty() || !std::ranges::equal(layout.outputs, targets, is_expected))
      return unpack(layout, layout.outputs, all, *first);
    for (size_t at = 0; at < targets.size(); ++at) {
      if (targets[at] != nullptr) stack_field(layout.outputs[at], all, targets[at]->data);
    }
    return {};
  }

  std::vector<TensorDict> rows(payloads.size());
  for (size_t at = 0; at < rows.size(); ++at) {
    if (!is_active(executor.blocks[at])) continue;
    const batch::BlockLayout& own = executor.layouts[at];
    const TensorDict& extras = payloads[at].extras;
    if (own.outputs.empty() && extras.defined()) {
      rows[at] = extras;
      continue;
    }
    rows[at] = unpack(own, own.outputs, {.list = {&executor.blocks[at], 1}}, executor.blocks[at]);
    if (extras.defined()) update(rows[at], extras);
  }
  for (size_t at = 0; at < rows.size(); ++at) {
    if (rows[at].defined()) continue;
    rows[at] = stacks  ? zeros_like(rows[first - executor.blocks.begin()])
               : steps ? member_specs_.at(at).zeros({Role::Observation, Role::Reward, Role::Done})
                       : member_specs_.at(at).zeros({Role::Observation, Role::Done});
  }
  return is_lazy_ ? lazy_stack(std::move(rows)) : maybe_dense_stack(rows);
}

TensorDict BatchedEnv::exchange(const batch::BlockHeader& header, const Tensor& rows,
                                const TensorDict& input, const Object& arguments, Targets targets) {
  const bool steps = header.command == Command::Step;
  const auto executor = executor_;
  if (!executor) fail(ErrorKind::Runtime, steps ? "step" : "reset", ": the environment is closed");
  const size_t count = executor->blocks.size();
  if (input.defined() &&
      (input.dim() == 0 || input.batch_size().front() != std::ssize(executor->blocks))) {
    fail(ErrorKind::Runtime, "the batch size ", ShapeRef(input.batch_size()),
         " does not start with the number of environments, ", count);
  }
  const InUse in_use(executor->is_in_use);
  executor->drain();
  const Tensor picks =
      rows.defined() ? leaf::any_in_rows(leaf::Router(), rows, 1).cpu().contiguous() : rows;
  std::vector<Payload> payloads(count);
  for (size_t at = 0; at < count; ++at) {
    batch::BlockHeader& own = header_of(executor->blocks[at]);
    const bool is_picked = !picks.defined() || picks.const_data_ptr<bool>()[at];
    own.command = is_picked ? header.command : Command::Skip;
    own.has_input = input.defined();
    own.inline_size = 0;
    own.select_reset_only = header.select_reset_only;
    if (is_picked && arguments) payloads[at].arguments = arguments_for(at, arguments);
  }
  if (input.defined()) scatter(*executor, input, steps, payloads);
  // Dynamics must not show the tensors of their input to a sub-environment's code.
  for (Payload& payload : payloads) {
    if (!targets.empty() && executor->is_local() && payload.extras.defined())
      payload.extras = clone(payload.extras);
  }
  executor->run(payloads);
  return gather(*executor, steps, payloads, targets);
}

TensorDict BatchedEnv::on_reset(const TensorDict& input, const ResetOptions& options) {
  return exchange({.command = Command::Reset, .select_reset_only = options.select_reset_only},
                  reset_rows(*specs().plan(), input, 1), input, options.arguments);
}

TensorDict BatchedEnv::on_step(const TensorDict& input) {
  const Tensor rows = stepped_rows(input);
  if (!rows.defined()) return exchange({.command = Command::Step}, rows, input, {});
  // Only a sub-environment that has rows of its own needs to see the mask.
  const TensorDict shown = exclude(input, Path(step_keys().step));
  if (input.dim() > 1) set(shown, step_keys().step, rows);
  return exchange({.command = Command::Step}, rows, shown, {});
}

class BatchedEnv::BatchDynamics final : public Dynamics {
 public:
  explicit BatchDynamics(BatchedEnv& env)
      : Dynamics(env), batch_(env), fields_(env.executor_->layouts.front().outputs) {
    const std::vector<std::byte*>& blocks = env.executor_->blocks;
    const auto plan = env.specs().plan();
    for (const Field& field : fields_) {
      const bool is_reward = std::ranges::count(plan->keys_of(Role::Reward), field.key) > 0;
      is_reward_.push_back(is_reward);
      // State is among the outputs only if the sub-environments return it.
      if (is_reward || std::ranges::count(plan->keys_of(Role::State), field.key) == 0 ||
          field.is_in(blocks.front()))
        traits_.outputs.push_back(field.key);
    }
    traits_.can_reset = std::ranges::all_of(
        blocks, [](std::byte* block) { return header_of(block).reads_only_actions; });
  }

 private:
  bool on_bind(std::vector<Slot> /*slots*/) override {
    for (size_t at = 0; at < fields_.size(); ++at) {
      const Slot* slot = after_step_.emplace_back(outcome().find(fields_[at].key));
      after_reset_.push_back(is_reward_[at] ? nullptr : slot);
      c10::DimVector shape = fields_[at].shape;
      shape.insert(shape.begin(), batch_.batch_size().front());
      if (slot != nullptr && !slot->has_form(shape, fields_[at].dtype)) return false;
    }
    return !fields_.empty();
  }
  TensorDict on_step(const TensorDict& input) override {
    return batch_.exchange({.command = Command::Step}, {}, input, {}, after_step_);
  }
  TensorDict on_reset(const Tensor& rows) override {
    return batch_.exchange({.command = Command::Reset, .select_reset_only = true}, rows, {}, {},
                           after_reset_);
  }

  BatchedEnv& batch_;
  std::vector<Field> fields_;
  std::vector<bool> is_reward_;
  std::vector<const Slot*> after_step_, after_reset_;
};

std::unique_ptr<Dynamics> BatchedEnv::make_dynamics() {
  return std::make_unique<BatchDynamics>(*this);
}

}  // namespace tensorgrove
