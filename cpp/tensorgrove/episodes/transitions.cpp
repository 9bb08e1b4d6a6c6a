#include "tensorgrove/episodes/transitions.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/episodes/flags.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

Tensor flags_or_false(const TensorDict& steps, const char* name) {
  const Tensor flags = episodes::flags_at(steps, {"next", name});
  return flags.defined() ? flags.clone() : aten::zeros(pinned(steps.batch_size()), at::kBool);
}

void add_states(const TensorDict& steps, const TensorDict& now, const TensorDict& next) {
  for (const Item& item : leaves(now)) {
    if (steps.contains(item.path) || steps.contains(Path("next") / item.path))
      fail(ErrorKind::Value, "the observation's key ", item.path, " is already taken");
    set(steps, item.path, item.value);
    set(steps, Path("next") / item.path, next.at(item.path));
  }
}

}  // namespace

Episodes to_transitions(const RecordedEpisodes& recorded) {
  const Episodes given = Episodes::from_lengths(recorded.steps, recorded.lengths);
  const int64_t total = given.bounds().back();
  const TensorDict& states = recorded.states;
  const bool lacks_last =
      states.defined() && length_of("episodes", states, 0) == total && total > 0;
  if (states.defined() && !lacks_last && length_of("episodes", states, 0) != total + given.size())
    fail(ErrorKind::Value, total, " steps cannot have ", states.batch_size()[0], " states");

  const Tensor owners = given.ids();
  const Tensor rows = aten::arange(total, at::kLong);
  Tensor is_last = aten::zeros({total}, at::kBool);
  is_last.index_fill_(0, given.offsets().slice(0, 1).sub(1), true);
  const Tensor terminated = flags_or_false(recorded.steps, "terminated");
  const Tensor truncated = flags_or_false(recorded.steps, "truncated");
  if (recorded.ignores_early_flags) {
    terminated.logical_and_(is_last);
    truncated.logical_and_(is_last);
  }
  const Tensor is_cut = is_last.logical_and(terminated.logical_not());
  truncated.logical_or_(is_cut);
  const bool drops = lacks_last && recorded.unobserved == Unobserved::Drop;
  if (drops) truncated.logical_or_(is_cut.roll(-1).logical_and(is_last.logical_not()));

  const TensorDict steps = copy(recorded.steps);
  set(steps, {"next", "done"}, terminated.logical_or(truncated).unsqueeze(1));
  set(steps, {"next", "terminated"}, terminated.unsqueeze(1));
  set(steps, {"next", "truncated"}, truncated.unsqueeze(1));
  set(steps, "episode", recorded.ids.to(at::kLong).index_select(0, owners));
  if (lacks_last) {
    const Tensor is_observed = is_last.logical_not();
    set(steps, {"next", "observed"}, is_observed.unsqueeze(1));
    add_states(steps, states, states[rows.add(is_observed)]);
  } else if (states.defined()) {
    const Tensor own = rows.add(owners);
    add_states(steps, states[own], states[own.add(1)]);
  }
  if (!drops) return {steps, given.offsets()};
  const Tensor lengths = given.lengths().index_add_(0, owners, is_cut.to(at::kLong), -1);
  return Episodes::from_lengths(steps[is_cut.logical_not()], lengths.masked_select(lengths.gt(0)));
}

}  // namespace tensorgrove
