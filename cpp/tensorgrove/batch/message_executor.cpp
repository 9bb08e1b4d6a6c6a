#include "tensorgrove/batch/message_executor.h"

namespace tensorgrove::batch {
namespace {

/// Calls `visit` on each run of `block` that a message holds. A flag comes before its value, so
/// `visit` may be filling the block.
void for_each_run(c10::ArrayRef<Field> fields, std::byte* block,
                  c10::function_ref<void(char* start, size_t size)> visit) {
  char* start = reinterpret_cast<char*>(block);
  visit(start, sizeof(BlockHeader));
  for (const Field& field : fields) {
    visit(start + field.flag, 1);
    if (field.is_in(block)) visit(start + field.offset, field.size);
  }
}

std::string contents_of(c10::ArrayRef<Field> fields, std::byte* block) {
  std::string contents;
  for_each_run(fields, block, [&](const char* run, size_t size) { contents.append(run, size); });
  return contents;
}

/// Copies a message into `block`. Inline entries go to `extras`, which is null if there are none.
void fill(c10::ArrayRef<Field> fields, std::byte* block, const StepMessage& message,
          std::byte* extras) {
  const auto check = [&](bool fits) {
    if (fits) return;
    fail(ErrorKind::Runtime, "a message of environment ", message.member,
         " does not fit its specs. Every machine must have the same release of tensorgrove.");
  };
  std::string_view left = message.contents;
  for_each_run(fields, block, [&](char* run, size_t size) {
    check(size <= left.size());
    left.remove_prefix(left.copy(run, size));
  });
  check(left.size() == (extras != nullptr ? header_of(block).inline_size : 0) &&
        left.size() <= kInlineRoom);
  left.copy(reinterpret_cast<char*>(extras), left.size());
}

}  // namespace

MessageExecutor::MessageExecutor(std::span<EnvSpecs> specs) : Executor(specs) {
  for (const BlockLayout& layout : layouts)
    blocks.push_back(memory_.emplace_back(layout.size + kInlineRoom).data());
}

void MessageExecutor::run(std::span<Payload> payloads) {
  std::vector<StepMessage> requests;
  for (size_t at = 0; at < blocks.size(); ++at) {
    if (header_of(blocks[at]).command == Command::Skip) continue;
    std::string contents = contents_of(layouts[at].inputs, blocks[at]);
    contents.append(reinterpret_cast<const char*>(blocks[at] + layouts[at].size),
                    header_of(blocks[at]).inline_size);
    requests.push_back(
        {.member = at, .contents = std::move(contents), .payload = std::move(payloads[at])});
  }
  for (StepMessage& answer : deliver(requests)) {
    fill(layouts.at(answer.member).outputs, blocks.at(answer.member), answer, nullptr);
    payloads[answer.member] = std::move(answer.payload);
  }
}

MessageWorker::MessageWorker(const Ref<Env>& env, size_t number)
    : layout_(env->specs()),
      block_(layout_.size + kInlineRoom),
      member_(env, layout_, block_.data(), number, TensorFilter::Any) {}

StepMessage MessageWorker::answer(StepMessage request) {
  fill(layout_.inputs, block_.data(), request, block_.data() + layout_.size);
  member_.run(request.payload);
  request.contents = contents_of(layout_.outputs, block_.data());
  return request;
}

}  // namespace tensorgrove::batch
