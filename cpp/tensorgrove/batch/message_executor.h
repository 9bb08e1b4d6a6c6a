#pragma once

#include "tensorgrove/batch/batched_env.h"

/// The two sides of a batch whose members share no memory with it, and may be on other machines.
/// Each side has a block of its own, and the host language carries messages between them.
namespace tensorgrove::batch {

/// A request to one member, or its answer.
struct StepMessage {
  size_t member;
  /// The header of the block, those of its inputs or outputs that are there, and its inline
  /// entries.
  std::string contents;
  Payload payload;
};

/// The batch's side.
class MessageExecutor : public Executor {
 public:
  explicit MessageExecutor(std::span<EnvSpecs> specs);

  bool is_local() const override { return false; }
  void run(std::span<Payload> payloads) override;

 protected:
  /// Has each message answered by its member's MessageWorker. Throws the error of one that fails.
  virtual std::vector<StepMessage> deliver(std::span<const StepMessage> requests) = 0;

 private:
  std::vector<std::vector<std::byte>> memory_;
};

/// One member's side.
class MessageWorker {
 public:
  MessageWorker(const Ref<Env>& env, size_t number);
  MessageWorker(const MessageWorker&) = delete;
  MessageWorker& operator=(const MessageWorker&) = delete;

  StepMessage answer(StepMessage request);

 private:
  BlockLayout layout_;
  std::vector<std::byte> block_;
  SubEnv member_;
};

}  // namespace tensorgrove::batch
