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
using batch::Errand;
using batch::Field;
using batch::head_of;

bool is_active(std::byte* frame) { return head_of(frame).command != Command::Skip; }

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

/// Writes `data` into `frames`, and returns what must go beside them; undefined if nothing.
TensorDict send(const batch::Crew& crew, const batch::FrameLayout& layout, const TensorDict& data,
                batch::Frames frames, bool steps) {
  const bool only_actions = steps && std::ranges::all_of(frames.list, [](std::byte* frame) {
                              return head_of(frame).reads_only_actions;
                            });
  const c10::ArrayRef<Field> fields = layout.inputs;
  const size_t count = only_actions ? layout.action_count : fields.size();
  const bool stays_here = crew.is_local() && !only_actions;
  std::vector<Path> packed = pack(fields.slice(0, count), data, frames,
                                  stays_here ? batch::Taking::Plain : batch::Taking::Any);
  for (const Field& field : fields.slice(count)) {
    for (std::byte* frame : frames.list) field.mark(frame, false);
  }
  if (only_actions && packed.size() == count) return {};
  const size_t leaves = batch::count_leaves(data);
  if (packed.size() < leaves && !crew.is_local()) pack_extras(layout, data, frames, packed);
  if (packed.size() == leaves) return {};
  const TensorDict rest = exclude(data, packed);
  if (is_empty(rest)) return {};
  return crew.is_local() ? without_empty(rest) : detach(without_empty(rest));
}

}  // namespace

batch::Crew::Crew(std::span<EnvSpecs> specs) : layouts(specs.begin(), specs.end()) {
  if (specs.empty()) fail(ErrorKind::Value, "a batch needs at least one environment");
}

void BatchedEnv::employ(std::shared_ptr<batch::Crew> crew, std::span<EnvSpecs> specs,
                        std::optional<at::Device> device) {
  const EnvSpecs stacked = stack_specs(specs, device);
  this->specs().assign(stacked);
  is_lazy_ = needs_lazy_stacks(stacked);
  is_uniform_ = std::ranges::count(crew->layouts, crew->layouts.front()) == std::ssize(specs);
  member_specs_.clear();
  for (const EnvSpecs& own : specs) member_specs_.push_back(own.copy());
  crew_ = std::move(crew);
  is_closed = false;
}

void BatchedEnv::close() {
  Env::close();
  const auto dismissed = std::move(crew_);
}

void BatchedEnv::visit(Visitor visitor) const {
  Env::visit(visitor);
  if (crew_) crew_->visit(visitor);
}

void BatchedEnv::scatter(batch::Crew& crew, const TensorDict& input, bool steps,
                         std::span<Errand> errands) const {
  const bool goes_whole = is_uniform_ && !input->is_lazy();
  const TensorDict left = goes_whole ? send(crew, crew.layouts.front(), input,
                                            {.list = crew.frames, .is_stacked = true}, steps)
                                     : input;
  if (!left.defined()) return;
  for (size_t at = 0; at < errands.size(); ++at) {
    if (!is_active(crew.frames[at])) continue;
    const TensorDict row = index(left, {static_cast<int64_t>(at)});
    errands[at].rest =
        goes_whole ? row
                   : send(crew, crew.layouts[at], row, {.list = {&crew.frames[at], 1}}, steps);
  }
}

TensorDict BatchedEnv::gather(const batch::Crew& crew, bool steps,
                              std::span<Errand> errands) const {
  const auto first = std::ranges::find_if(crew.frames, is_active);
  const batch::FrameLayout& layout = crew.layouts.front();
  const auto is_like_first = [&](std::byte* frame) {
    return !is_active(frame) || std::ranges::all_of(layout.outputs, [&](const Field& field) {
      return field.is_in(frame) == field.is_in(*first);
    });
  };
  const bool stacks = is_uniform_ && !is_lazy_ && first != crew.frames.end();
  if (stacks && std::ranges::none_of(errands, &TensorDict::defined, &Errand::rest) &&
      std::ranges::all_of(crew.frames, is_like_first))
    return unpack(layout, layout.outputs, {.list = crew.frames, .is_stacked = true}, *first);

  std::vector<TensorDict> rows(errands.size());
  for (size_t at = 0; at < rows.size(); ++at) {
    if (!is_active(crew.frames[at])) continue;
    const batch::FrameLayout& own = crew.layouts[at];
    const TensorDict& rest = errands[at].rest;
    if (own.outputs.empty() && rest.defined()) {
      rows[at] = rest;
      continue;
    }
    rows[at] = unpack(own, own.outputs, {.list = {&crew.frames[at], 1}}, crew.frames[at]);
    if (rest.defined()) update(rows[at], rest);
  }
  for (size_t at = 0; at < rows.size(); ++at) {
    if (rows[at].defined()) continue;
    rows[at] = stacks  ? zeros_like(rows[first - crew.frames.begin()])
               : steps ? member_specs_.at(at).zeros({Role::Observation, Role::Reward, Role::Done})
                       : member_specs_.at(at).zeros({Role::Observation, Role::Done});
  }
  return is_lazy_ ? lazy_stack(std::move(rows)) : maybe_dense_stack(rows);
}

TensorDict BatchedEnv::exchange(const batch::Head& head, const Tensor& rows,
                                const TensorDict& input, const Object& arguments) {
  const bool steps = head.command == Command::Step;
  const auto crew = crew_;
  if (!crew) fail(ErrorKind::Runtime, steps ? "step" : "reset", ": the environment is closed");
  const size_t count = crew->frames.size();
  if (input.defined() &&
      (input.dim() == 0 || input.batch_size().front() != std::ssize(crew->frames))) {
    fail(ErrorKind::Runtime, "the batch size ", ShapeRef(input.batch_size()),
         " does not start with the number of environments, ", count);
  }
  const InUse in_use(crew->is_in_use);
  crew->settle();
  const Tensor picks =
      rows.defined() ? leaf::any_in_rows(leaf::Router(), rows, 1).cpu().contiguous() : rows;
  std::vector<Errand> errands(count);
  for (size_t at = 0; at < count; ++at) {
    batch::Head& own = head_of(crew->frames[at]);
    const bool is_picked = !picks.defined() || picks.const_data_ptr<bool>()[at];
    own.command = is_picked ? head.command : Command::Skip;
    own.has_input = input.defined();
    own.extra_size = 0;
    own.select_reset_only = head.select_reset_only;
    if (is_picked && arguments) errands[at].arguments = arguments_for(at, arguments);
  }
  if (input.defined()) scatter(*crew, input, steps, errands);
  crew->run(errands);
  return gather(*crew, steps, errands);
}

TensorDict BatchedEnv::on_reset(const TensorDict& input, const ResetOptions& options) {
  return exchange({.command = Command::Reset, .select_reset_only = options.select_reset_only},
                  reset_rows(*specs().plan(), input, 1), input, options.arguments);
}

TensorDict BatchedEnv::on_step(const TensorDict& input) {
  const Tensor rows = stepped_rows(input);
  if (!rows.defined()) return exchange({.command = Command::Step}, rows, input, {});
  // Only a member that has rows of its own needs to see the mask.
  const TensorDict shown = exclude(input, Path(step_keys().step));
  if (input.dim() > 1) set(shown, step_keys().step, rows);
  return exchange({.command = Command::Step}, rows, shown, {});
}

}  // namespace tensorgrove
