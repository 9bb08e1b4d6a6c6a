#include "tensorgrove/env/recorder.h"

#include "tensorgrove/env/snapshot.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove {

Recorder::Track Recorder::learn(const Value& value, const Trail& trail) const {
  if (value.is_lazy() || (value.is_tensor() && value.tensor().is_nested()))
    return {};  // a track that no step fits, so that steps are kept one by one
  if (value.is_tensor()) return {.column = Column(value.tensor(), time_dim_, duration_)};
  const Entries entries = value.node()->entries();
  Track track{
      .is_nested = value.is_nested(), .header = value.node()->header, .keys = entries.blank()};
  if (!track.is_nested) track.key = trail.path();
  if (track.header.batch.size() < time_dim_)
    fail(ErrorKind::Runtime, "rollout: entry ", trail,
         " has fewer batch dimensions than its parent");
  for (size_t i = 0; i < entries.size(); ++i)
    track.children.push_back(learn(entries.value(i), Trail(trail, entries.key(i))));
  return track;
}

bool Recorder::fits(const Track& track, const Value& value) {
  if (track.column) {
    return value.is_tensor() && !value.tensor().is_nested() &&
           !leaf::is_unbatched(value.tensor()) &&
           same_shape(value.shape(), c10::fromIntArrayRefUnchecked(track.column->sizes()));
  }
  if (value.is_tensor() || value.is_lazy() || value.is_nested() != track.is_nested ||
      !same_shape(value.shape(), track.header.batch))
    return false;
  const Entries& entries = value.node()->entries();
  bool agree = entries.size() == track.keys.size();
  for (size_t i = 0; agree && i < track.children.size(); ++i) {
    const Value* child = entries.find_matching(track.keys, i);
    agree = child != nullptr && fits(track.children[i], *child);
  }
  return agree;
}

void Recorder::append(Track& track, const Value& value, const leaf::Router& router, bool is_copy) {
  if (track.column) return track.column->append(router, value.tensor(), is_copy);
  if (!track.is_nested) {
    const ObjectArray objects = as_non_tensor(value.node()).array();
    return track.objects.push_back(is_copy ? objects : snapshot(objects, track.key));
  }
  for (size_t i = 0; i < track.children.size(); ++i) {
    const Value* child = value.node()->entries().find_matching(track.keys, i);
    if (child == nullptr) fail(ErrorKind::Runtime, "rollout: a step changed while it was recorded");
    append(track.children[i], Value(*child), router, is_copy);
  }
}

void Recorder::record(const TensorDict& step) {
  // On an accelerator, one kernel copies all leaves.
  const bool copies = is_on_accelerator(first_tensor(step));
  add(copies ? snapshot(step) : step, copies);
}

void Recorder::add(const TensorDict& step, bool is_copy) {
  const Value value = step;
  if (steps_ == 0) {
    time_dim_ = step.dim();
    root_ = learn(value, Trail());
  }
  if (separate_.empty() && fits(root_, value)) {
    append(root_, value, leaf::Router(), is_copy);
  } else {
    if (separate_.empty() && steps_ > 0)
      separate_ = unbind(join(root_).node(), static_cast<int64_t>(time_dim_));
    separate_.push_back(is_copy ? step : snapshot(step));
  }
  ++steps_;
}

bool Recorder::bind(Track& track, const Value& value) {
  if (track.column) {
    if (!value.is_tensor() || !track.column->takes_bytes_of(value.tensor())) return false;
    bound_.emplace_back(&*track.column, leaf::bytes(value.tensor()));
    return true;
  }
  for (size_t i = 0; i < track.children.size(); ++i) {
    const Value* child = value.node()->entries().find_matching(track.keys, i);
    if (child == nullptr || !bind(track.children[i], *child)) return false;
  }
  return true;
}

bool Recorder::bind(const TensorDict& transition) {
  bound_.clear();
  return steps_ > 0 && separate_.empty() && fits(root_, transition) && bind(root_, transition);
}

void Recorder::record_bound() {
  for (const auto& [column, memory] : bound_) column->append_bytes(memory);
  ++steps_;
}

Value Recorder::join(Track& track) const {
  if (track.column) return track.column->finish();
  Header header = track.header;
  header.batch.insert(header.batch.begin() + time_dim_, steps_);
  std::vector<Name> names = header.names.list(time_dim_);
  names.emplace_back("time");
  header.names = header.names.with_head(time_dim_, Names(std::move(names)), time_dim_ + 1);
  if (!track.is_nested)
    return non_tensor(leaf::join(track.objects, time_dim_, leaf::Joining::Stack),
                      std::move(header));
  Entries entries = track.keys;
  for (size_t i = 0; i < entries.size(); ++i) entries.value(i) = join(track.children[i]);
  return make_node(std::move(header), std::move(entries));
}

TensorDict Recorder::finish() {
  if (steps_ == 0) fail(ErrorKind::Runtime, "rollout: no step was taken");
  if (!separate_.empty())
    return lazy_stack(std::move(separate_), static_cast<int64_t>(time_dim_), {.name = "time"});
  return join(root_).node();
}

std::vector<Path> truncation_keys(const char* op, const StepPlan& plan) {
  const StepKeys& keys = step_keys();
  std::vector<Path> found;
  for (const Path& key : plan.keys_of(Role::Done)) {
    if (key.back() != keys.truncated) continue;
    found.push_back(Path(keys.next) / key);
    found.push_back(Path(keys.next) / key.parent() / keys.done);
  }
  if (found.empty())
    fail(ErrorKind::Runtime, op,
         ": set_truncated needs a \"truncated\" entry in the environment's done spec");
  return found;
}

void flag_last_step(const TensorDict& trajectory, c10::ArrayRef<Path> flags) {
  assign(select(trajectory, flags), {Ellipsis(), -1}, at::Scalar(true));
}

}  // namespace tensorgrove
