file(GLOB_RECURSE sources CONFIGURE_DEPENDS tensorgrove/*.cpp)

# Shared, so that the table of keys exists once in a process.
add_library(tensorgrove SHARED ${sources})
add_library(tensorgrove::tensorgrove ALIAS tensorgrove)
target_include_directories(tensorgrove PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_features(tensorgrove PUBLIC cxx_std_20)
target_link_libraries(tensorgrove PUBLIC tensorgrove::libtorch)
tensorgrove_target(tensorgrove
  <ATen/core/Tensor.h> <algorithm> <sstream> <unordered_map> <variant>)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Calls inside the library skip the procedure linkage table.
  target_link_options(tensorgrove PRIVATE LINKER:-Bsymbolic-functions)
endif()
