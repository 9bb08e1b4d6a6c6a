#include "tensorgrove/capture/cache.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "tensorgrove/capture/graph.h"

namespace tensorgrove::capture {
namespace {

constexpr size_t kMostFamilies = 64;
constexpr size_t kMostGraphs = 8;
/// A recording has paid for itself after this many replays.
constexpr int64_t kUsefulReplays = 8;
/// This many recordings in a row may be of no use before the next has to wait.
constexpr int kFreeRecordings = 4;
/// A tape that fails this often in a row is dropped, unless it has been of use.
constexpr int64_t kMostMisses = 64;
/// The number of misses that marks a tape which is never to be tried again.
constexpr int64_t kObsolete = INT32_MAX;

/// The wait doubles with each attempt, up to 4,096 calls.
int64_t wait_after(int attempts) { return 1U << std::min<unsigned>(attempts, 12); }

}  // namespace

/// The recordings for one signature: one for each branch, and for each state of the host.
struct Cache::Family {
  Modes modes;
  std::vector<int64_t> signature;
  /// Holds the keys and classes whose addresses are in the signature.
  std::vector<std::pair<Header, Entries>> kept;
  /// The latest comes first.
  std::vector<std::shared_ptr<Graph>> graphs;
  std::weak_ptr<Graph> last_recorded;
  /// The recordings since one was of use, and how many calls must pass before the next.
  int attempts = 0;
  int64_t wait = 0;
  std::string refusal;
};

Cache::Cache(Trust trust) : trust_(trust) {}

Cache::~Cache() = default;

void Cache::visit(Visitor visitor) const {
  for (const Family& family : families_) {
    for (const std::shared_ptr<Graph>& graph : family.graphs) {
      if (graph->guard) graph->guard->visit(visitor);
    }
  }
}

Cache::Family& Cache::family_for(const Arguments& arguments, const Modes& modes) {
  const auto found = std::ranges::find_if(families_, [&](const Family& family) {
    return family.modes == modes && std::ranges::equal(family.signature, arguments.signature);
  });
  if (found != families_.end()) {
    families_.splice(families_.begin(), families_, found);
    return families_.front();
  }
  // Taken out before it is freed, which can run the cycle collector.
  std::list<Family> oldest;
  if (families_.size() == kMostFamilies)
    oldest.splice(oldest.end(), families_, std::prev(families_.end()));
  // Where shapes vary, one has to come twice to be recorded. A rollout has a few orders of keys.
  const bool varies = families_.size() > (trust_ == Trust::Vouched ? 1 : 5);
  Family& family = families_.emplace_front(
      Family{.modes = modes,
             .signature = {arguments.signature.begin(), arguments.signature.end()},
             .wait = varies,
             .refusal = varies ? "the shapes of its inputs are new" : ""});
  for (const TensorDict& td : arguments.nodes)
    family.kept.emplace_back(td->header, td->entries().blank());
  return family;
}

Cache::Outcome Cache::call(const Function& function, c10::ArrayRef<Value> values,
                           Inspector& inspector) {
  // Within another recording, the calls of the function belong to that one.
  if (is_recording() || is_in_use_.exchange(true)) return {function(values)};
  const auto release = c10::make_scope_exit([&] { is_in_use_ = false; });
  if (has_given_up_) return {function(values)};
  const Modes modes;
  const Arguments arguments(values, modes);
  refusal_ = arguments.obstacle;
  if (!refusal_.empty()) return {function(values)};
  Family& family = family_for(arguments, modes);
  if (!is_warm_) return {warm_up(family, function, arguments, inspector)};
  for (size_t at = 0; at < family.graphs.size(); ++at) {
    const std::shared_ptr<Graph> graph = family.graphs[at];
    if (std::optional<Outcome> outcome = try_graph(graph, function, arguments, inspector)) {
      std::rotate(family.graphs.begin(), family.graphs.begin() + at,
                  family.graphs.begin() + at + 1);
      return *std::move(outcome);
    }
    if (graph->misses > kMostMisses && graph->replays < kUsefulReplays)
      family.graphs.erase(family.graphs.begin() + at--);
  }
  if (family.wait == 0) return {record(family, function, arguments, inspector)};
  --family.wait;
  refusal_ = family.refusal;
  return {function(values)};
}

std::optional<Cache::Outcome> Cache::try_graph(const std::shared_ptr<Graph>& graph,
                                               const Function& function, const Arguments& arguments,
                                               Inspector& inspector) {
  const auto is_current = [&] {
    return graph->tape.is_current() && (!graph->guard || inspector.accepts(*graph->guard));
  };
  if (graph->misses >= kObsolete || !graph->gradients.holds() || !is_current()) return std::nullopt;
  const Gradients::Tensors inputs = graph->gradients.inputs(arguments.tensors);
  if (!graph->can_copy(inputs)) return std::nullopt;
  const bool is_vouched = trust_ == Trust::Vouched;
  // A value that the function took from an input unseen would look right on the same input.
  const bool is_new = is_vouched && !graph->has_checked_other_inputs && !graph->has_seen(inputs);
  ++graph->misses;
  if (!is_new && graph->checks >= (is_vouched ? 2 : 1)) {
    std::optional<Values> results = graph->replay(arguments, inputs);
    if (!results) return std::nullopt;
    graph->count_replay();
    return Outcome{*std::move(results), graph};
  }
  std::optional<Graph::Checked> checked = graph->check(function, arguments, inputs);
  if (!checked) return std::nullopt;
  graph->misses = 0;
  ++graph->checks;
  graph->has_checked_other_inputs |= is_new;
  if (graph->has_made_state && is_current()) {
    // It did so only once, and the next call can be recorded in its place.
    graph->misses = kObsolete;
  } else if (!checked->difference.empty()) {
    has_given_up_ = true;
    refusal_ = c10::str("a replay differs from the function in ", checked->difference);
    if (is_vouched) {
      fail(ErrorKind::Runtime, "capture: ", refusal_,
           ". A captured function must depend on tensors and settings only, and not on a counter, "
           "on random numbers other than torch's, or on values that it takes out of tensors.");
    }
  } else if (!is_current()) {
    has_given_up_ = true;
    refusal_ = "it changes an attribute or a variable, which a replay would not do";
  }
  return Outcome{std::move(checked->results)};
}

Values Cache::warm_up(Family& family, const Function& function, const Arguments& arguments,
                      Inspector& inspector) {
  Frame frame{.nodes = {arguments.nodes.begin(), arguments.nodes.end()}};
  std::string objection = inspector.inspect([&] { frame.results = function(arguments.values); });
  is_warm_ = true;
  // A recording shows the function other containers, and could not pass such a change on.
  has_given_up_ = arguments.were_reshaped();
  if (objection.empty())
    objection = has_given_up_ ? "it reshapes or locks an input in place" : frame.obstacle();
  if (objection.empty() && trust_ == Trust::Vouched && inspector.may_use_gradients()) {
    if (const auto guard = inspector.guard(objection)) parameters_.add(guard->tensors());
  }
  if (!objection.empty()) refuse(family, std::move(objection));
  return std::move(frame.results);
}

Values Cache::record(Family& family, const Function& function, const Arguments& arguments,
                     Inspector& inspector) {
  if (const auto last = family.last_recorded.lock(); last && last->replays >= kUsefulReplays)
    family.attempts = 0;
  Graph::Recorded recorded = Graph::record(function, arguments, inspector,
                                           trust_ == Trust::Vouched ? &parameters_ : nullptr);
  family.last_recorded = recorded.graph;
  if (!recorded.refusal.empty()) {
    refuse(family, std::move(recorded.refusal));
    return std::move(recorded.results);
  }
  if (++family.attempts >= kFreeRecordings) {
    family.wait = wait_after(family.attempts);
    family.refusal =
        "a value that it branches on, an attribute or a tensor's address keeps changing";
  }
  if (recorded.graph) family.graphs.insert(family.graphs.begin(), std::move(recorded.graph));
  if (family.graphs.size() > kMostGraphs) {
    const std::shared_ptr<Graph> oldest = std::move(family.graphs.back());
    family.graphs.pop_back();
  }
  return std::move(recorded.results);
}

void Cache::refuse(Family& family, std::string reason) {
  family.attempts = std::max(family.attempts + 1, kFreeRecordings);
  family.wait = wait_after(family.attempts);
  refusal_ = family.refusal = std::move(reason);
}

}  // namespace tensorgrove::capture
