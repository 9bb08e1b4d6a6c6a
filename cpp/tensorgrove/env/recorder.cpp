#include "tensorgrove/env/recorder.h"

#include "tensorgrove/leaf/direct.h"

namespace tensorgrove {

Recorder::Track Recorder::learn(const Value& value, const Trail& trail) const {
  if (value.is_tensor()) return {.column = Column(value.tensor(), time_dim_, duration_)};
  const Entries entries = value.node()->entries();
  Track track{
      .is_nested = value.is_nested(), .header = value.node()->header, .keys = entries.blank()};
  if (track.header.batch.size() < time_dim_)
    fail_changed(trail, "has fewer batch dimensions than its parent");
  for (size_t i = 0; i < entries.size(); ++i)
    track.children.push_back(learn(entries.value(i), Trail(trail, entries.key(i))));
  return track;
}

void Recorder::fail_changed(const Trail& trail, const std::string& change) const {
  fail(ErrorKind::Runtime, "rollout: at step ", steps_, ", entry ", trail, " ", change,
       ". All steps of a rollout must have the same keys and shapes.");
}

void Recorder::append(Track& track, const Value& value, const leaf::Router& router,
                      const Trail& trail) const {
  if (value.is_tensor() != track.column.has_value() || value.is_nested() != track.is_nested) {
    fail_changed(trail, c10::str("has become ", value.description()));
  }
  const ShapeRef expected = track.column ? c10::fromIntArrayRefUnchecked(track.column->sizes())
                                         : ShapeRef(track.header.batch);
  if (!same_shape(value.shape(), expected))
    fail_changed(trail, c10::str("has shape ", value.shape(), ", not ", expected));
  if (track.column) return track.column->append(router, value.tensor());
  if (!track.is_nested)
    return track.objects.push_back(leaf::copy(as_non_tensor(value.node()).array()));

  const Entries& entries = value.node()->entries();
  if (entries.size() > track.keys.size()) {
    for (const Key& key : entries.keys()) {
      if (track.keys.find(key) == nullptr) fail_changed(Trail(trail, key), "is new");
    }
  }
  for (size_t i = 0; i < track.children.size(); ++i) {
    const Trail here(trail, track.keys.key(i));
    const Value* child = entries.find_matching(track.keys, i);
    if (child == nullptr) fail_changed(here, "is missing");
    append(track.children[i], Value(*child), router, here);
  }
}

void Recorder::record(const TensorDict& step) {
  const Value value = step;
  if (steps_ == 0) {
    time_dim_ = step.dim();
    root_ = learn(value, Trail());
  }
  append(root_, value, leaf::Router(), Trail());
  ++steps_;
}

bool Recorder::bind(Track& track, const Value& value) {
  if (track.column) {
    if (!value.is_tensor() || !track.column->takes_bytes_of(value.tensor())) return false;
    bound_.emplace_back(&*track.column, leaf::bytes(value.tensor()));
    return true;
  }
  if (!track.is_nested || !value.is_nested() || value.node()->entries().size() != track.keys.size())
    return false;
  for (size_t i = 0; i < track.children.size(); ++i) {
    const Value* child = value.node()->entries().find_matching(track.keys, i);
    if (child == nullptr || !bind(track.children[i], *child)) return false;
  }
  return true;
}

bool Recorder::bind(const TensorDict& frame) {
  bound_.clear();
  return bind(root_, frame);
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
  return join(root_).node();
}

}  // namespace tensorgrove
