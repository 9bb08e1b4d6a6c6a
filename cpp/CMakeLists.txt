file(GLOB_RECURSE sources CONFIGURE_DEPENDS tensorgrove/*.cpp)

# Shared, so that the table of keys exists once in a process.
add_library(tensorgrove SHARED ${sources})
add_library(tensorgrove::tensorgrove ALIAS tensorgrove)
target_include_directories(tensorgrove PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>")
target_compile_features(tensorgrove PUBLIC cxx_std_20)
target_link_libraries(tensorgrove PUBLIC tensorgrove::libtorch)

# For archives. Without the last two, those compressed with them are a clear error.
find_package(ZLIB REQUIRED)
target_link_libraries(tensorgrove PRIVATE ZLIB::ZLIB)
find_package(BZip2)
if(BZIP2_FOUND)
  target_link_libraries(tensorgrove PRIVATE BZip2::BZip2)
  set_property(SOURCE tensorgrove/storage/compression.cpp APPEND PROPERTY COMPILE_DEFINITIONS TENSORGROVE_BZIP2)
endif()
find_package(LibLZMA)
if(LIBLZMA_FOUND)
  target_link_libraries(tensorgrove PRIVATE LibLZMA::LibLZMA)
  set_property(SOURCE tensorgrove/storage/compression.cpp APPEND PROPERTY COMPILE_DEFINITIONS TENSORGROVE_LZMA)
endif()

tensorgrove_target(tensorgrove
  <ATen/core/Tensor.h> <algorithm> <sstream> <unordered_map> <variant>)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Calls inside the library skip the procedure linkage table.
  target_link_options(tensorgrove PRIVATE LINKER:-Bsymbolic-functions)
  # See core/thread_exit.cpp.
  target_link_options(tensorgrove PRIVATE LINKER:--wrap=__gxx_personality_v0)
endif()
