#include "tensorgrove/replay/episodes.h"

namespace tensorgrove::replay {
namespace {

constexpr size_t kRecentObservations = 4096;

Tensor tensor_if_any(const TensorDict& data, const Path& key) {
  const Value* found = data.find(key);
  return found != nullptr ? found->tensor() : Tensor();
}

/// Calls `action(row, bytes)` for each of the rows of `column` at `positions`.
void for_each_row(const Ring& ring, const Tensor& column, const Tensor& positions,
                  at::ScalarType dtype, c10::function_ref<void(size_t, std::string_view)> action) {
  const Tensor rows = readable("sample", take_rows(ring, column, positions), dtype);
  const auto count = static_cast<size_t>(positions.numel());
  const std::string_view bytes(static_cast<const char*>(rows.const_data_ptr()), rows.nbytes());
  const size_t size = bytes.size() / count;
  for (size_t row = 0; row < count; ++row) action(row, bytes.substr(row * size, size));
}

}  // namespace

Episodes::Columns Episodes::columns_of(const Ring& ring) const {
  const TensorDict& data = ring.data;
  Columns columns;
  if (options_.traj_key) columns.id = data.tensor(*options_.traj_key, "sample");
  for (const Path& key : options_.end_keys) {
    if (data.contains(key)) columns.ends.push_back(data.tensor(key, "sample"));
  }
  if (columns.ends.empty() && !options_.end_keys.empty()) data.at(options_.end_keys[0], "sample");
  if (!options_.infers) return columns;
  if (data.dim() > ring.ndim) {
    fail(ErrorKind::Value, "sample: each row is a batch of size ",
         ShapeRef(data.batch_size()).slice(ring.ndim),
         ", and not a step. Give the storage ndim=", data.dim(),
         ", or flatten the data before it is written.");
  }
  for (const Path& key : {Path{"collector", "traj_ids"}, Path("episode")}) {
    if (!columns.id.defined()) columns.id = tensor_if_any(data, key);
  }
  const auto add_end = [&](const Key& name) {
    const Tensor flag = tensor_if_any(data, {"next", name});
    if (flag.defined()) columns.ends.push_back(flag);
  };
  if (columns.ends.empty()) add_end("done");
  if (columns.ends.empty()) {
    add_end("terminated");
    add_end("truncated");
  }
  if (!columns.id.defined() && columns.ends.empty()) {
    fail(ErrorKind::Key, R"(sample: the rows have neither ("collector", "traj_ids") nor )",
         R"(("next", "done") to tell episodes apart. Name the entry that does.)");
  }
  columns.init = tensor_if_any(data, "is_init");
  for (const Key key : {"observation", "pixels"}) {
    const Tensor now = tensor_if_any(data, key);
    const Tensor next = tensor_if_any(data, {"next", key});
    if (!now.defined() || !next.defined() || now.sizes() != next.sizes()) continue;
    // A few integers are often equal by chance.
    if (!now.is_floating_point() && std::cmp_less(now.nbytes(), 16 * ring.capacity())) continue;
    columns.observation = now;
    columns.next_observation = next;
    break;
  }
  return columns;
}

std::vector<int64_t> Episodes::versions(int64_t writes) const {
  // Each write of the ring counts once in a tensor's version, so the difference shows other
  // changes.
  std::vector<int64_t> versions;
  const auto add = [&](const Tensor& column) {
    if (column.defined() && !column.is_inference())
      versions.push_back(static_cast<uint32_t>(column._version() - writes));
  };
  add(columns_.id);
  add(columns_.init);
  std::ranges::for_each(columns_.ends, add);
  return versions;
}

std::vector<Episodes::Signs> Episodes::read(const Ring& ring, const Tensor& positions) const {
  std::vector<Signs> signs(positions.numel());
  const auto hash = [&](const Tensor& column, size_t Signs::* field) {
    if (!column.defined()) return;
    for_each_row(ring, column, positions, column.scalar_type(), [&](size_t row, auto bytes) {
      signs[row].*field = std::hash<std::string_view>()(bytes);
    });
  };
  const auto flag = [&](const Tensor& column, bool Signs::* field) {
    if (!column.defined()) return;
    for_each_row(ring, column, positions, at::kBool, [&](size_t row, auto bytes) {
      signs[row].*field |= bytes.find_first_not_of('\0') != std::string_view::npos;
    });
  };
  hash(columns_.id, &Signs::id);
  hash(columns_.observation, &Signs::observation);
  hash(columns_.next_observation, &Signs::next_observation);
  flag(columns_.init, &Signs::is_first);
  for (const Tensor& column : columns_.ends) flag(column, &Signs::is_last);
  return signs;
}

void Episodes::restart(const Ring& ring) {
  columns_ = columns_of(ring);
  rows_.assign(ring.capacity(), {});
  episodes_.clear();
  free_.clear();
  open_.clear();
  recent_observations_.assign(kRecentObservations, 0);
  has_doubtful_joins_ = false;
  take_in(ring, ring.filled, {});
}

bool Episodes::catch_up(const Ring& ring, Listener listener) {
  const int64_t steps = ring.steps_written - steps_seen_;
  // An error on the way must leave it out of date.
  const bool is_same_ring = std::exchange(epoch_, -1) == ring.epoch;
  bool follows = is_same_ring && std::ssize(rows_) == ring.capacity() && steps >= 0 &&
                 steps < ring.filled && versions(ring.writes) == versions_;
  if (!is_same_ring) hands_on_observations_ = false;
  follows ? take_in(ring, steps, listener) : restart(ring);
  if (hands_on_observations_ && has_doubtful_joins_) {
    restart(ring);
    follows = false;
  }
  if (!follows) versions_ = versions(ring.writes);
  epoch_ = ring.epoch;
  steps_seen_ = ring.steps_written;
  return follows;
}

void Episodes::take_in(const Ring& ring, int64_t steps, Listener listener) {
  const int64_t stride = (1024 / ring.lanes) + 1;
  for (int64_t done = 0; done < steps; done += stride) {
    const Tensor positions =
        ring.positions(ring.cursor + ring.length - steps + done, std::min(stride, steps - done));
    std::vector<Signs> signs = read(ring, positions);
    size_t next = 0;
    for (const int64_t position : items_of<int64_t>(positions)) {
      Signs& own = signs[next++];
      if (ring.lanes > 1) own.id ^= mixed(position % ring.lanes);
      const std::span<const int64_t> shortened = drop(position);
      const std::array<int64_t, 2> ends = shortened.empty()
                                              ? std::array{position, position}
                                              : std::array{shortened.front(), shortened.back()};
      const int64_t before = position - ring.lanes + (position < ring.lanes ? ring.capacity() : 0);
      append(position, rows_[before].episode, own);
      if (listener) listener(position, ends);
    }
  }
}

std::span<const int64_t> Episodes::drop(int64_t position) {
  const int64_t number = std::exchange(rows_[position].episode, -1);
  if (number < 0) return {};
  // Rows are overwritten in the order in which they came, so this one is its episode's first.
  Episode& episode = episodes_[number];
  if (++episode.overwritten == std::ssize(episode.rows)) {
    const auto found = open_.find(episode.id);
    if (found != open_.end() && found->second == number) open_.erase(found);
    episode = {};
    free_.push_back(number);
  } else if (2 * episode.overwritten > std::ssize(episode.rows)) {
    episode.rows = {episode.rows.begin() + episode.overwritten, episode.rows.end()};
    episode.rows.shrink_to_fit();
    episode.erased += std::exchange(episode.overwritten, 0);
  }
  return std::span(episode.rows).subspan(episode.overwritten);
}

int64_t Episodes::continued(int64_t before, const Signs& signs) {
  const bool is_adjacent = before >= 0 && episodes_[before].id == signs.id;
  const auto found = is_adjacent ? open_.end() : open_.find(signs.id);
  if (signs.is_first || (!is_adjacent && found == open_.end())) return -1;
  const int64_t number = is_adjacent ? before : found->second;
  if (episodes_[number].is_over) return -1;
  if (!columns_.observation.defined()) return number;
  if (episodes_[number].next_observation == signs.observation) {
    hands_on_observations_ = true;
    return number;
  }
  // Without ids, the steps of several environments may take turns.
  if (!columns_.id.defined() && signs.observation != signs.next_observation &&
      recent_observations_[signs.observation % kRecentObservations] == signs.observation)
    hands_on_observations_ = true;
  if (hands_on_observations_) return -1;
  has_doubtful_joins_ = true;
  return number;
}

void Episodes::append(int64_t position, int64_t before, const Signs& signs) {
  const bool joins = options_.joins_fragments && columns_.id.defined();
  int64_t number = continued(before, signs);
  if (number < 0) {
    if (free_.empty()) {
      free_.push_back(std::ssize(episodes_));
      episodes_.emplace_back();
    }
    number = free_.back();
    free_.pop_back();
    if (joins) open_[signs.id] = number;
  }
  Episode& episode = episodes_[number];
  rows_[position] = {.episode = number, .step = episode.erased + std::ssize(episode.rows)};
  episode.rows.push_back(position);
  episode.id = signs.id;
  episode.next_observation = signs.next_observation;
  episode.is_over = signs.is_last;
  if (joins && signs.is_last) open_.erase(signs.id);
  recent_observations_[signs.next_observation % kRecentObservations] = signs.next_observation;
}

Episodes::Place Episodes::place_of(int64_t position) const {
  const Row& row = rows_[position];
  const Episode& episode = episodes_[row.episode];
  return {.rows = std::span(episode.rows).subspan(episode.overwritten),
          .offset = row.step - episode.erased - episode.overwritten};
}

}  // namespace tensorgrove::replay
