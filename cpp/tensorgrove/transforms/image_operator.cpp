#include "tensorgrove/transforms/image_operator.h"

#include <ATen/TensorIterator.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/route.h"

namespace tensorgrove::transforms {
namespace {

/// The arguments of the operator after the image, whose channels come before its rows.
struct Request {
  at::ScalarType dtype;
  bool scales;
  bool is_gray;
  int64_t rows;
  int64_t columns;
  int64_t interpolation;

  bool suits(const Tensor& image) const {
    const bool has_dtypes =
        image.scalar_type() == at::kByte
            ? dtype == at::kFloat || (dtype == at::kByte && !scales)
            : image.scalar_type() == at::kFloat && dtype == at::kFloat && !scales;
    return has_dtypes && image.dim() >= (is_gray ? 3 : 2) && image.numel() > 0 &&
           (!is_gray || image.size(-3) == 3) && rows > 0 && columns > 0 && interpolation >= 0 &&
           interpolation <= static_cast<int64_t>(Interpolation::NearestExact);
  }

  Tensor allocate_result(const Tensor& image) const {
    TORCH_CHECK(suits(image), "transform_image: the arguments do not suit an image of shape ",
                image.sizes(), " and dtype ", image.scalar_type());
    c10::DimVector sizes(image.sizes());
    if (is_gray) sizes.end()[-3] = 1;
    sizes.end()[-2] = rows;
    sizes.end()[-1] = columns;
    return image.is_cpu() && leaf::Router().can_allocate()
               ? leaf::allocate(sizes, dtype)
               : aten::empty(sizes, image.options().dtype(dtype));
  }
};

/// Calls `work` with each number below `count`, on torch's threads if `size` bytes are many.
void for_each_plane(int64_t count, size_t size, c10::function_ref<void(int64_t)> work) {
  if (count == 1 || leaf::worth_copying_directly(size)) {
    for (int64_t plane = 0; plane < count; ++plane) work(plane);
    return;
  }
  // at::parallel_for would run serially, since this library is not compiled with OpenMP.
  const Tensor planes = aten::arange(count, at::kLong);
  at::TensorIteratorConfig().add_const_input(planes).build().for_each(
      [&](char** data, const int64_t* strides, int64_t length) {
        for (int64_t at = 0; at < length; ++at)
          work(*reinterpret_cast<const int64_t*>(data[0] + (at * strides[0])));
      },
      /*grain_size=*/1);
}

template <class In, class Out>
void transform_planes(const PlaneOptions& options, const Tensor& image, const Tensor& result) {
  const In* const from = image.const_data_ptr<In>();
  Out* const to = result.mutable_data_ptr<Out>();
  const int64_t area = options.out_rows * options.out_columns;
  const c10::IntArrayRef sizes = result.sizes();
  const c10::IntArrayRef strides = image.strides();
  for_each_plane(result.numel() / area, image.nbytes() + result.nbytes(), [&](int64_t plane) {
    int64_t offset = 0;
    for (int64_t dim = std::ssize(sizes) - 3, rest = plane; dim >= 0; rest /= sizes[dim--])
      offset += rest % sizes[dim] * strides[dim];
    transform_plane(options, from + offset, to + (plane * area));
  });
}

/// The operator, for the CPU and for the meta device.
Tensor transform_image(const Tensor& image, at::ScalarType dtype, bool scales, bool is_gray,
                       int64_t rows, int64_t columns, int64_t interpolation) {
  Tensor result =
      Request{dtype, scales, is_gray, rows, columns, interpolation}.allocate_result(image);
  if (image.is_meta()) return result;
  const PlaneOptions options{.rows = image.size(-2),
                             .columns = image.size(-1),
                             .row_stride = image.stride(-2),
                             .column_stride = image.stride(-1),
                             .scales = scales,
                             .is_gray = is_gray,
                             .channel_stride = is_gray ? image.stride(-3) : 0,
                             .out_rows = rows,
                             .out_columns = columns,
                             .interpolation = static_cast<Interpolation>(interpolation),
                             // So that the tests, which run both routes, cover the portable code.
                             .allows_avx2 = direct_route()};
  if (dtype == at::kByte) {
    transform_planes<uint8_t, uint8_t>(options, image, result);
  } else if (image.scalar_type() == at::kByte) {
    transform_planes<uint8_t, float>(options, image, result);
  } else {
    transform_planes<float, float>(options, image, result);
  }
  return result;
}

TORCH_LIBRARY_FRAGMENT(tensorgrove, library) {
  library.def(
      "transform_image(Tensor image, ScalarType dtype, bool scales, bool is_gray, int rows, "
      "int columns, int interpolation) -> Tensor");
  for (const c10::DispatchKey key : {c10::DispatchKey::CPU, c10::DispatchKey::Meta})
    library.impl("transform_image", key, TORCH_FN(transform_image));
}

}  // namespace

Tensor try_image_kernel(const ImageSteps& steps, const Tensor& image) {
  // Fake tensors and those that vmap has wrapped are not CPU memory.
  if (!leaf::is_cpu_memory(image) || image.dim() < (steps.conversion ? 3 : 2) ||
      (image.requires_grad() && c10::GradMode::is_enabled()) || image._fw_grad(0).defined())
    return {};
  const std::optional<ImageOptions>& conversion = steps.conversion;
  const bool moves_channels = conversion && (!conversion->shape_tolerant || image.size(-1) == 3);
  const Tensor planes = moves_channels ? image.movedim(-1, -3) : image;
  const Resizing size = steps.resizing.value_or(Resizing{planes.size(-2), planes.size(-1), {}});
  const Request request{
      .dtype = conversion ? conversion->dtype : image.scalar_type(),
      .scales = conversion && conversion->from_int.value_or(!image.is_floating_point()),
      .is_gray = steps.is_gray,
      .rows = size.rows,
      .columns = size.columns,
      .interpolation = static_cast<int64_t>(size.interpolation)};
  const bool has_work = request.dtype != image.scalar_type() || request.is_gray ||
                        size.rows != planes.size(-2) || size.columns != planes.size(-1) ||
                        !planes.is_contiguous();
  if (!has_work || !request.suits(planes)) return {};
  static const auto kOperator = c10::Dispatcher::singleton()
                                    .findSchemaOrThrow("tensorgrove::transform_image", "")
                                    .typed<decltype(transform_image)>();
  const Tensor result = kOperator.call(planes, request.dtype, request.scales, request.is_gray,
                                       request.rows, request.columns, request.interpolation);
  return conversion && conversion->unsqueeze && result.dim() == 3 ? result.unsqueeze(0) : result;
}

}  // namespace tensorgrove::transforms
