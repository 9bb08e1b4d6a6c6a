find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tensorgrove_tests ${sources})
target_link_libraries(tensorgrove_tests PRIVATE tensorgrove::tensorgrove GTest::gtest_main)
target_include_directories(tensorgrove_tests PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
tensorgrove_target(tensorgrove_tests <ATen/core/Tensor.h> <gtest/gtest.h>)
if(NOT TENSORGROVE_SANITIZE)
  # Optimising test bodies would double their build time, for nothing.
  target_compile_options(tensorgrove_tests PRIVATE -O0)
endif()

add_test(NAME direct_route_on COMMAND tensorgrove_tests --gtest_brief=1)
add_test(NAME direct_route_off COMMAND tensorgrove_tests --gtest_brief=1)
set_tests_properties(direct_route_on PROPERTIES ENVIRONMENT TENSORGROVE_DIRECT=1)
set_tests_properties(direct_route_off PROPERTIES ENVIRONMENT TENSORGROVE_DIRECT=0)
