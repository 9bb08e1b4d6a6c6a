#include "tensorgrove/transforms/image_mapping.h"

#include "tensorgrove/ops/merge.h"

namespace tensorgrove::transforms {
namespace {

class ImageMapping final : public Mapping {
 public:
  ImageMapping(const std::string& name, const TransformKeys& keys, const ImageSteps& step,
               Rule rule)
      : Mapping(name, keys, std::move(rule)), keys(keys.paired(name.c_str())), steps(step) {}

  const TransformKeys keys;
  const ImageSteps steps;
};

using Member = std::shared_ptr<ImageMapping>;

/// Whether `next` is a later step of the kernel than `last`, and overwrites just its results.
bool can_follow(const ImageMapping& last, const ImageMapping& next) {
  const bool is_later =
      !last.steps.resizing && (next.steps.resizing || (next.steps.is_gray && !last.steps.is_gray));
  if (!is_later || last.inverts() || next.inverts() || next.keys.in != last.keys.out ||
      next.keys.out != last.keys.out)
    return false;
  // A fused pass reads all images before it writes any, so no key may take another's result.
  const TransformKeys& keys = last.keys;
  for (size_t at = 0; at < keys.out.size(); ++at) {
    if (std::ranges::count(keys.out, keys.out[at]) > 1 ||
        std::ranges::count(keys.in, keys.out[at]) > (keys.in[at] == keys.out[at] ? 1 : 0))
      return false;
  }
  return true;
}

/// Runs its members in one pass, or one by one on data that the kernel does not take.
class FusedImages final : public BorrowingTransform {
 public:
  explicit FusedImages(std::vector<Member> members)
      : members_(std::move(members)),
        steps_{.conversion = members_.front()->steps.conversion,
               .is_gray = std::ranges::any_of(
                   members_, [](const Member& member) { return member->steps.is_gray; }),
               .resizing = members_.back()->steps.resizing} {}

  TensorDict call(const Context& context, TensorDict data) override {
    if (try_one_pass(data)) return data;
    for (const Member& member : members_)
      data = member->call(context_for(*member, context), std::move(data));
    return data;
  }

  void transform_specs(const Context& context, EnvSpecs& specs) override {
    for (const Member& member : members_)
      member->transform_specs(context_for(*member, context), specs);
  }

 private:
  static Context context_for(const Transform& member, const Context& context) {
    return member.is_tolerant ? context.tolerant() : context;
  }

  /// Changes nothing if it returns false.
  bool try_one_pass(const TensorDict& data) const {
    if (data->is_lazy()) return false;
    const TransformKeys& keys = members_.front()->keys;
    c10::SmallVector<Tensor, 2> results;
    for (const Path& key : keys.in) {
      const Value image = data.get(key);
      if (!image.is_tensor() || std::cmp_less(image.tensor().dim(), data.dim() + 3)) return false;
      if (!results.emplace_back(try_image_kernel(steps_, image.tensor())).defined()) return false;
    }
    for (size_t at = 0; at < results.size(); ++at) set(data, keys.out[at], results[at]);
    return true;
  }

  std::vector<Member> members_;
  ImageSteps steps_;
};

}  // namespace

TransformPtr make_image_mapping(const std::string& name, const TransformKeys& keys,
                                const ImageSteps& step, Mapping::Rule rule) {
  rule.apply = [step, by_aten = std::move(rule.apply)](const Context& context,
                                                       const Tensor& image) {
    const Tensor result = try_image_kernel(step, image);
    return result.defined() ? result : by_aten(context, image);
  };
  return std::make_shared<ImageMapping>(name, keys, step, std::move(rule));
}

std::vector<TransformPtr> fuse_images(const std::vector<TransformPtr>& transforms) {
  std::vector<TransformPtr> fused;
  std::vector<Member> run;
  for (const TransformPtr& transform : transforms) {
    const Member member = std::dynamic_pointer_cast<ImageMapping>(transform);
    if (!member || (!run.empty() && !can_follow(*run.back(), *member))) run.clear();
    if (member) run.push_back(member);
    if (run.size() > 1) {
      fused.back() = std::make_shared<FusedImages>(run);
    } else {
      fused.push_back(transform);
    }
  }
  return fused;
}

}  // namespace tensorgrove::transforms
