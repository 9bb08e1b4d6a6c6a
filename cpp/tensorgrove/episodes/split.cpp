#include "tensorgrove/episodes/split.h"

#include <numeric>
#include <unordered_map>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/episodes/flags.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/rebatch.h"
#include "tensorgrove/returns/estimator.h"

namespace tensorgrove {
namespace {

/// Consecutive steps of one episode.
struct Run {
  int64_t start;
  int64_t length;
  int64_t episode;
};

struct Runs {
  std::vector<Run> list;
  int64_t episodes = 0;
};

int64_t time_dim_of(const TensorDict& steps) {
  if (!Value(steps).is_nested() || steps.dim() == 0 || is_ragged(steps.batch_size())) {
    fail(ErrorKind::Value, "episodes need a tensordict with a dimension for time, and no ragged ",
         "one, got the batch size ", ShapeRef(steps.batch_size()));
  }
  return static_cast<int64_t>(returns::time_dim_of(steps));
}

TensorDict time_last(const TensorDict& steps) {
  const int64_t dim = time_dim_of(steps);
  return std::cmp_equal(dim + 1, steps.dim()) ? steps : movedim(steps, dim, -1);
}

/// The ids as flat int64 on the CPU. Undefined if the steps have none.
Tensor ids_of(const TensorDict& steps, const std::optional<Path>& given) {
  const auto is_id = [&](const Tensor& ids) {
    return ids.defined() && !ids.is_nested() && at::isIntegralType(ids.scalar_type(), false) &&
           ids.sym_numel() == numel(steps.batch_size());
  };
  Tensor ids;
  if (given) {
    ids = steps.tensor(*given, "episodes");
    if (!is_id(ids)) {
      fail(ErrorKind::Value, "episodes: entry ", *given,
           " must have an integer for each step, got ", dtype_name(ids.scalar_type()), " of shape ",
           ids.sym_sizes());
    }
  }
  for (const Path& key : {Path{"collector", "traj_ids"}, Path("episode")}) {
    if (!is_id(ids) && steps.contains(key)) ids = steps.get(key).tensor();
  }
  return is_id(ids) ? ids.to(at::kCPU, at::kLong).reshape({-1}).contiguous() : Tensor();
}

template <class T>
const T* data_or_null(const Tensor& tensor) {
  return tensor.defined() ? static_cast<const T*>(tensor.const_data_ptr()) : nullptr;
}

/// `steps` has time last.
Runs find_runs(const TensorDict& steps, const EpisodeKeys& keys) {
  if (keys.done) steps.at(*keys.done, "episodes");
  const Tensor ends =
      keys.done ? episodes::flags_at(steps, *keys.done) : episodes::done_flags(steps);
  const Tensor labels = ids_of(steps, keys.id);
  if (!ends.defined() && !labels.defined()) {
    fail(ErrorKind::Key, R"(episodes: the steps have neither ("next", "done") nor ("collector", )",
         R"("traj_ids") to tell episodes apart. Name the entry that does.)");
  }
  const Tensor starts = episodes::flags_at(steps, "is_init");
  const auto* done = data_or_null<uint8_t>(ends);
  const auto* init = data_or_null<uint8_t>(starts);
  const auto* ids = data_or_null<int64_t>(labels);
  const auto is_set = [](const uint8_t* flags, int64_t at) {
    return flags != nullptr && flags[at] != 0;
  };
  const int64_t total = numel(steps.batch_size()).expect_int();
  const int64_t time = steps.batch_size().back().expect_int();
  Runs runs;
  for (int64_t row = 0; row < total; row += time) {
    std::unordered_map<int64_t, int64_t> unfinished;
    for (int64_t start = row, stop = 0; start < row + time; start = stop) {
      stop = start + 1;
      while (stop < row + time && !is_set(done, stop - 1) && !is_set(init, stop) &&
             (ids == nullptr || ids[stop] == ids[start]))
        ++stop;
      const int64_t id = ids != nullptr ? ids[start] : 0;
      const auto before = unfinished.extract(id);
      const bool goes_on = !before.empty() && !is_set(init, start);
      const int64_t episode = goes_on ? before.mapped() : runs.episodes++;
      runs.list.push_back({.start = start, .length = stop - start, .episode = episode});
      if (ids != nullptr && !is_set(done, stop - 1)) unfinished.emplace(id, episode);
    }
  }
  return runs;
}

}  // namespace

Tensor episode_ids(const TensorDict& steps, const EpisodeKeys& keys) {
  const TensorDict rows = time_last(steps);
  const Tensor ids = aten::empty(pinned(rows.batch_size()), at::kLong);
  auto* out = ids.mutable_data_ptr<int64_t>();
  for (const Run& run : find_runs(rows, keys).list)
    std::fill_n(out + run.start, run.length, run.episode);
  return ids.movedim(-1, time_dim_of(steps));
}

Episodes split_episodes(const TensorDict& steps, const EpisodeKeys& keys, EpisodeOrigin* origin) {
  const TensorDict rows = time_last(steps);
  const Runs runs = find_runs(rows, keys);
  std::vector<int64_t> offsets(runs.episodes + 1);
  for (const Run& run : runs.list) offsets[run.episode + 1] += run.length;
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());

  TensorDict flat = rows.dim() == 1 ? rows : reshape(dense(rows), {offsets.back()});
  if (rows.dim() > 1) set_names(flat, {rows->header.names[rows.dim() - 1]});
  Tensor order;
  if (std::ssize(runs.list) > runs.episodes) {
    order = aten::empty({offsets.back()}, at::kLong);
    auto* out = order.mutable_data_ptr<int64_t>();
    std::vector<int64_t> next = offsets;
    for (const Run& run : runs.list) {
      std::iota(out + next[run.episode], out + next[run.episode] + run.length, run.start);
      next[run.episode] += run.length;
    }
    flat = flat[order];
  }
  if (origin != nullptr) {
    *origin = {.batch = make_node({.batch = steps.batch_size(), .names = steps->header.names}),
               .order = order};
  }
  return {flat, episodes::tensor_of(offsets)};
}

TensorDict merge_episodes(const TensorDict& flat, const EpisodeOrigin& origin) {
  const TensorDict rows = time_last(origin.batch);
  const SymInt total = numel(rows.batch_size());
  if (flat.dim() != 1 || flat.batch_size()[0] != total) {
    fail(ErrorKind::Value, "merge: the episodes have ", total,
         " steps, but the data has the batch ", "size ", ShapeRef(flat.batch_size()));
  }
  TensorDict placed = flat;
  if (const Tensor& order = origin.order; order.defined())
    placed =
        flat[order.new_empty(order.sizes()).index_copy_(0, order, aten::arange(order.numel()))];
  if (rows.dim() == 1) return placed;
  const TensorDict merged = reshape(dense(placed), rows.batch_size());
  set_names(merged, rows->header.names.list(rows.dim()));
  return movedim(merged, -1, time_dim_of(origin.batch));
}

}  // namespace tensorgrove
