#pragma once

#include "tensorgrove/batch/batched_env.h"

/// The two sides of a batch whose members share no memory with it, and may be on other machines.
/// Each side has a frame of its own, and the host language carries parcels between them.
namespace tensorgrove::batch {

/// A request to one member, or its answer.
struct Parcel {
  size_t member;
  /// The head of the frame, those of its inputs or outputs that are there, and its extras.
  std::string contents;
  Errand errand;
};

/// The batch's side.
class DistantCrew : public Crew {
 public:
  explicit DistantCrew(std::span<EnvSpecs> specs);

  bool is_local() const override { return false; }
  void run(std::span<Errand> errands) override;

 protected:
  /// Has each parcel answered by its member's Correspondent. Throws the error of one that fails.
  virtual std::vector<Parcel> deliver(std::span<const Parcel> requests) = 0;

 private:
  std::vector<std::vector<std::byte>> memory_;
};

/// One member's side.
class Correspondent {
 public:
  Correspondent(const Ref<Env>& env, size_t number);
  Correspondent(const Correspondent&) = delete;
  Correspondent& operator=(const Correspondent&) = delete;

  Parcel answer(Parcel request);

 private:
  FrameLayout layout_;
  std::vector<std::byte> frame_;
  Member member_;
};

}  // namespace tensorgrove::batch
