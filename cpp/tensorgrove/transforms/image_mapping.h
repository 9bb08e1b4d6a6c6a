#pragma once

#include "tensorgrove/transforms/image_operator.h"
#include "tensorgrove/transforms/mapping.h"

/// Transforms that run on the image kernel, alone or several in one pass.
namespace tensorgrove::transforms {

/// A Mapping that runs `step` on the image kernel. `rule.apply` does the same with ATen, for the
/// images that the kernel does not take, and reports those that are wrong.
TransformPtr make_image_mapping(const std::string& name, const TransformKeys& keys,
                                const ImageSteps& step, Mapping::Rule rule);

/// `transforms`, with one transform in place of each run of image mappings that can share a pass.
/// That one is for an environment, and gives the same bits as its members.
std::vector<TransformPtr> fuse_images(const std::vector<TransformPtr>& transforms);

}  // namespace tensorgrove::transforms
