#pragma once

#include <unordered_map>
#include <vector>

#include "tensorgrove/replay/ring.h"

namespace tensorgrove::replay {

/// How to tell where episodes end.
struct EpisodeOptions {
  /// The entry whose value differs between episodes.
  std::optional<Path> traj_key;
  /// Flags, any of which marks an episode's last step.
  std::vector<Path> end_keys;
  /// Whether to use every other sign that the rows have: ("collector", "traj_ids") or "episode" if
  /// no `traj_key` is given, ("next", "done") if no `end_keys` are, "is_init", and an "observation"
  /// or "pixels" that is not the one which the step before gave under "next".
  bool infers = true;
  /// Whether an episode goes on in a later row with its id, although others lie between.
  bool joins_fragments = false;
};

/// The episodes in a ring, each as the list of its rows. It follows the writes, so that its cost
/// does not depend on the ring's size. No episode runs past the newest row.
class Episodes {
 public:
  explicit Episodes(EpisodeOptions options) : options_(std::move(options)) {}

  /// Told of each new row, and of the first and last rows of the episode that it shortened.
  using Listener = c10::function_ref<void(int64_t position, std::span<const int64_t> shortened)>;
  /// Takes in the rows that were written since the last call. Returns false if it had to start
  /// again, as after a change in place; the listener may then have missed some rows.
  bool catch_up(const Ring& ring, Listener listener = {});

  /// A row's episode, and its place in it. It is valid until the next `catch_up`.
  struct Place {
    std::span<const int64_t> rows;
    int64_t offset;
    /// The rows from this one to the episode's last.
    int64_t remaining() const { return std::ssize(rows) - offset; }
  };
  Place place_of(int64_t position) const;

 private:
  struct Episode {
    /// Positions, of which the first `overwritten` are no longer the episode's.
    std::vector<int64_t> rows;
    int64_t overwritten = 0;
    /// How many positions were erased from the front of the list.
    int64_t erased = 0;
    size_t id = 0;
    size_t next_observation = 0;
    bool is_over = false;
  };
  struct Row {
    int64_t episode = -1;
    int64_t step = 0;
  };
  /// What a row says of its episode. Ids and observations are hashes.
  struct Signs {
    size_t id = 0;
    size_t observation = 0;
    size_t next_observation = 0;
    bool is_first = false;
    bool is_last = false;
  };
  /// The entries that give those.
  struct Columns {
    Tensor id;
    Tensor observation;
    Tensor next_observation;
    Tensor init;
    std::vector<Tensor> ends;
  };

  void restart(const Ring& ring);
  Columns columns_of(const Ring& ring) const;
  std::vector<int64_t> versions(int64_t writes) const;
  std::vector<Signs> read(const Ring& ring, const Tensor& positions) const;
  void take_in(const Ring& ring, int64_t steps, Listener listener);
  std::span<const int64_t> drop(int64_t position);
  int64_t continued(int64_t before, const Signs& signs);
  void append(int64_t position, int64_t before, const Signs& signs);

  EpisodeOptions options_;
  Columns columns_;
  std::vector<Row> rows_;
  std::vector<Episode> episodes_;
  std::vector<int64_t> free_;
  /// The episodes that may go on, by id.
  std::unordered_map<size_t, int64_t> open_;
  /// Observations can part episodes only in data whose steps hand them on, which made-up or
  /// post-processed data may not do. These tell whether that was seen, and whether rows were joined
  /// despite their observations before it was.
  bool hands_on_observations_ = false;
  bool has_doubtful_joins_ = false;
  std::vector<size_t> recent_observations_;
  std::vector<int64_t> versions_;
  int64_t epoch_ = -1;
  int64_t steps_seen_ = 0;
};

}  // namespace tensorgrove::replay
