#include "tensorgrove/batch/parcels.h"

namespace tensorgrove::batch {
namespace {

/// Calls `visit` on each run of `frame` that a parcel holds. A flag comes before its value, so
/// `visit` may be filling the frame.
void for_each_run(c10::ArrayRef<Field> fields, std::byte* frame,
                  c10::function_ref<void(char* start, size_t size)> visit) {
  char* start = reinterpret_cast<char*>(frame);
  visit(start, sizeof(Head));
  for (const Field& field : fields) {
    visit(start + field.flag, 1);
    if (field.is_in(frame)) visit(start + field.offset, field.size);
  }
}

std::string contents_of(c10::ArrayRef<Field> fields, std::byte* frame) {
  std::string contents;
  for_each_run(fields, frame, [&](const char* run, size_t size) { contents.append(run, size); });
  return contents;
}

/// What follows the fields goes to `extras`, if they may have any.
void fill(c10::ArrayRef<Field> fields, std::byte* frame, const Parcel& parcel, std::byte* extras) {
  const auto check = [&](bool fits) {
    if (fits) return;
    fail(ErrorKind::Runtime, "a message of environment ", parcel.member,
         " does not fit its specs. Every machine must have the same release of tensorgrove.");
  };
  std::string_view left = parcel.contents;
  for_each_run(fields, frame, [&](char* run, size_t size) {
    check(size <= left.size());
    left.remove_prefix(left.copy(run, size));
  });
  check(left.size() == (extras != nullptr ? head_of(frame).extra_size : 0) &&
        left.size() <= kExtraRoom);
  left.copy(reinterpret_cast<char*>(extras), left.size());
}

}  // namespace

DistantCrew::DistantCrew(std::span<EnvSpecs> specs) : Crew(specs) {
  for (const FrameLayout& layout : layouts)
    frames.push_back(memory_.emplace_back(layout.size + kExtraRoom).data());
}

void DistantCrew::run(std::span<Errand> errands) {
  std::vector<Parcel> requests;
  for (size_t at = 0; at < frames.size(); ++at) {
    if (head_of(frames[at]).command == Command::Skip) continue;
    std::string contents = contents_of(layouts[at].inputs, frames[at]);
    contents.append(reinterpret_cast<const char*>(frames[at] + layouts[at].size),
                    head_of(frames[at]).extra_size);
    requests.push_back(
        {.member = at, .contents = std::move(contents), .errand = std::move(errands[at])});
  }
  for (Parcel& answer : deliver(requests)) {
    fill(layouts.at(answer.member).outputs, frames.at(answer.member), answer, nullptr);
    errands[answer.member] = std::move(answer.errand);
  }
}

Correspondent::Correspondent(const Ref<Env>& env, size_t number)
    : layout_(env->specs()),
      frame_(layout_.size + kExtraRoom),
      member_(env, layout_, frame_.data(), number, Taking::Any) {}

Parcel Correspondent::answer(Parcel request) {
  fill(layout_.inputs, frame_.data(), request, frame_.data() + layout_.size);
  member_.run(request.errand);
  request.contents = contents_of(layout_.outputs, frame_.data());
  return request;
}

}  // namespace tensorgrove::batch
