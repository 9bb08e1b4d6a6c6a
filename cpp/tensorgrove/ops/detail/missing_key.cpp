#include "tensorgrove/ops/detail/missing_key.h"

#include <algorithm>
#include <deque>

#include "tensorgrove/core/store.h"
#include "tensorgrove/ops/lazy.h"

namespace tensorgrove {
namespace {

constexpr size_t kMostSearched = 2000;
constexpr size_t kMostSuggested = 3;

/// The parts of a key with dots between them, whichever way they were separated.
std::string dotted(const Path& path) {
  std::string text = "." + path.join(".");
  std::ranges::replace_if(text, [](char c) { return c == '/' || c == ',' || c == ':'; }, '.');
  std::erase(text, ' ');
  return text;
}

std::string question(c10::ArrayRef<Path> paths) {
  std::string text = "Did you mean ";
  for (size_t at = 0; at < std::min(paths.size(), kMostSuggested); ++at)
    text += c10::str(at > 0 ? " or " : "", paths[at]);
  return text + "?";
}

/// The nested keys of `root`, outermost first. A lazy stack gives those of its first member.
std::vector<Path> first_paths(const TensorDict& root) {
  std::vector<Path> paths;
  std::deque<std::pair<Path, TensorDict>> pending{{Path(), root}};
  for (; !pending.empty(); pending.pop_front()) {
    const Path& prefix = pending.front().first;
    TensorDict td = pending.front().second;
    while (td->is_lazy() && Lazy(td).size() > 0) td = TensorDict(Lazy(td)[0]);
    td = outlined(td);
    for (const Key& key : keys_of(td)) {
      if (paths.size() == kMostSearched) return paths;
      paths.push_back(prefix / key);
      const Trail top;
      const Value value = outline_entry(td, Trail(top, key));
      if (value.is_nested() && paths.back().size() < kMaxDepth)
        pending.emplace_back(paths.back(), value.node());
    }
  }
  return paths;
}

std::string suggest_among(const Path& wanted, c10::ArrayRef<Path> known,
                          c10::function_ref<bool(const Path&)> exists) {
  const std::string text = dotted(wanted);
  std::vector<Path> at_other_levels;
  for (const Path& path : known) {
    const std::string other = dotted(path);
    if (!(other.ends_with(text) || text.ends_with(other)) || !exists(path)) continue;
    if (other == text && path.size() != wanted.size()) {
      return question(path) + (path.size() > wanted.size() ? " A nested key is a tuple."
                                                           : " That is one key, not a nested one.");
    }
    at_other_levels.push_back(path);
  }
  return at_other_levels.empty() ? "" : question(at_other_levels);
}

}  // namespace

std::string suggest_elsewhere(const Path& wanted, c10::ArrayRef<Path> known) {
  return suggest_among(wanted, known, [](const Path&) { return true; });
}

std::string suggest_elsewhere(const Path& wanted, const TensorDict& td) {
  // Other members of a lazy stack may lack a key of the first.
  return suggest_among(wanted, first_paths(td),
                       [&](const Path& path) { return td.contains(path); });
}

}  // namespace tensorgrove
