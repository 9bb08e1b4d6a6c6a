#include "tensorgrove/batch/sub_env.h"

#include <unordered_set>

#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/partition.h"
#include "tensorgrove/specs/narrowing.h"

namespace tensorgrove::batch {
namespace {

const Field* find(c10::ArrayRef<Field> fields, const Path& key) {
  const Field* found = std::ranges::find(fields, key, &Field::key);
  return found != fields.end() ? found : nullptr;
}

/// `next` without the entries that a policy preset there and that the step left alone. The batch
/// still has those, with their gradients.
TensorDict without_presets(const BlockLayout& layout, const TensorDict& next,
                           c10::ArrayRef<Item> given) {
  std::vector<Path> keys;
  for (const auto& [key, value] : given) {
    if (find(layout.outputs, key) == nullptr && next.get(key).is(value)) keys.push_back(key);
  }
  return keys.empty() ? next : without_empty(exclude(next, keys));
}

}  // namespace

void check_distinct(c10::ArrayRef<Ref<Env>> members) {
  std::unordered_set<const Env*> seen;
  for (const Ref<Env>& member : members) {
    if (!seen.insert(member.get()).second)
      fail(ErrorKind::Value,
           "one environment cannot be several members of a batch: make a new one each time");
  }
}

void SubEnv::bind() {
  input_ = {};
  dynamics_ = env_->dynamics();
  if (!dynamics_) return;
  const std::vector<Path> keys = dynamics_->buffer_keys();
  const auto plan = env_->specs().plan();
  std::vector<Field> outputs;
  is_written_.clear();
  for (const Field& field : layout_->outputs) {
    const bool in_step = std::ranges::count(keys, field.key) > 0;
    const bool is_reward = std::ranges::count(plan->keys_of(Role::Reward), field.key) > 0;
    is_written_.emplace_back(in_step, in_step && !is_reward);
    if (in_step) outputs.push_back(field);
  }
  auto buffer = StepBuffer::over(view_fields(*layout_, outputs, block_));
  if (!buffer || plan->keys_of(Role::Action).size() != layout_->action_count ||
      !dynamics_->bind(*std::move(buffer)))
    return;
  input_ = view_fields(*layout_, c10::ArrayRef(layout_->inputs).slice(0, input_count()), block_);
}

bool SubEnv::can_run_directly(const Payload& payload) {
  if (!dynamics_ || !dynamics_->is_current()) bind();
  BlockHeader& header = header_of(block_);
  // A sub-environment that is itself a batch also needs the masks that pick its rows.
  header.reads_only_actions = input_.defined() && dynamics_->traits().reads_only_actions &&
                              layout_->batch.empty() && !env_->checks.allow_done_after_reset;
  if (!input_.defined() || payload.extras.defined() || payload.arguments || header.inline_size > 0)
    return false;
  if (header.command != Command::Step)
    return header.reads_only_actions && dynamics_->traits().can_reset;
  const auto is_there = [&](const Field& field) { return field.is_in(block_); };
  const std::span inputs(layout_->inputs);
  return std::ranges::all_of(inputs.first(input_count()), is_there) &&
         std::ranges::none_of(inputs.subspan(layout_->usual_count), is_there);
}

std::shared_ptr<StepJob> SubEnv::begin_step(const Payload& payload) {
  if (header_of(block_).command != Command::Step || !can_run_directly(payload)) return nullptr;
  auto* split = dynamic_cast<SplitStep*>(dynamics_.get());
  return split != nullptr ? split->begin_step(input_) : nullptr;
}

void SubEnv::run_directly(Payload& payload) {
  const bool steps = header_of(block_).command == Command::Step;
  if (const TensorDict other = steps ? dynamics_->step(input_) : dynamics_->reset({});
      other.defined()) {
    payload.extras = write_output(steps ? "step" : "reset", other);
    return;
  }
  for (size_t at = 0; at < is_written_.size(); ++at)
    layout_->outputs[at].mark(block_, steps ? is_written_[at].first : is_written_[at].second);
}

TensorDict SubEnv::read_input(const TensorDict& extras) const {
  TensorDict own = extras.defined() ? copy(extras) : extras;
  // The device of the batch is not that of a member which has none.
  if (own.defined() && own->header.device && !layout_->device) clear_device_(own);
  if (Value(own).is_lazy() && layout_->inputs.empty()) return own;
  const TensorDict input = unpack(*layout_, layout_->inputs, {.list = {&block_, 1}}, block_);
  unpack_inline(*layout_, block_, input);
  return own.defined() ? update(input, own) : input;
}

TensorDict SubEnv::write_output(const char* op, TensorDict output) const {
  for (const Field& field : layout_->outputs) {
    const Value value = output.get(field.key);
    if (!value.defined()) continue;
    if (!value.is_tensor() || value.tensor().is_nested() ||
        value.tensor().sizes() != c10::IntArrayRef(field.shape)) {
      fail(ErrorKind::Runtime, op, ": environment ", number_, " gave ", field.key, " as ",
           value.is_tensor() && !value.tensor().is_nested()
               ? c10::str("a tensor of shape ", value.shape())
               : value.description(),
           ", but its spec has shape ", c10::IntArrayRef(field.shape));
    }
    const at::ScalarType dtype = value.tensor().scalar_type();
    if (dtype == field.dtype) continue;
    const Tensor cast = narrowed(value.tensor(), field.dtype);
    if (!cast.defined()) {
      fail(ErrorKind::Runtime, op, ": environment ", number_, " gave ", field.key, " with ",
           dtype_name(dtype), " values that its spec's ", dtype_name(field.dtype), " cannot hold");
    }
    output = set(copy(output), field.key, cast);
  }
  const std::vector<Path> packed = pack(layout_->outputs, output, {.list = {&block_, 1}}, filter_);
  if (packed.size() == count_leaves(output)) return {};
  // The environment may write to what it returned.
  const TensorDict extras = clone(packed.empty() ? output : without_empty(exclude(output, packed)));
  return filter_ == TensorFilter::Any ? detach(extras) : extras;
}

void SubEnv::run(Payload& payload) {
  const BlockHeader& header = header_of(block_);
  if (header.command == Command::Skip) return;
  if (can_run_directly(payload)) return run_directly(payload);
  const TensorDict input = header.has_input ? read_input(payload.extras) : TensorDict();
  const Object arguments = std::exchange(payload.arguments, {});
  if (header.command == Command::Step) {
    const Value preset = filter_ == TensorFilter::Any ? input.get(step_keys().next) : Value();
    const std::vector<Item> given = preset.is_nested() && !has_lazy(preset.node())
                                        ? leaves(preset.node())
                                        : std::vector<Item>();
    payload.extras = write_output(
        "step",
        without_presets(*layout_, env_->step(input).child(step_keys().next, "step"), given));
  } else {
    payload.extras =
        write_output("reset", env_->reset(input, {.select_reset_only = header.select_reset_only,
                                                  .arguments = arguments}));
  }
}

}  // namespace tensorgrove::batch
