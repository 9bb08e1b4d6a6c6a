find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/cpp/parallel/")
add_executable(tensorgrove_tests ${sources})
target_link_libraries(tensorgrove_tests PRIVATE tensorgrove::tensorgrove GTest::gtest_main)
target_include_directories(tensorgrove_tests PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
set_property(SOURCE storage/storage_test.cpp PROPERTY COMPILE_DEFINITIONS
  "TENSORGROVE_FORMATS=\"${PROJECT_SOURCE_DIR}/tests/formats\"")
tensorgrove_target(tensorgrove_tests <ATen/core/Tensor.h> <gtest/gtest.h>)
if(NOT TENSORGROVE_SANITIZE)
  # Optimising test bodies would double their build time, for nothing.
  target_compile_options(tensorgrove_tests PRIVATE -O0)
endif()

add_test(NAME direct_route_on COMMAND tensorgrove_tests --gtest_brief=1)
add_test(NAME direct_route_off COMMAND tensorgrove_tests --gtest_brief=1)
set_tests_properties(direct_route_on PROPERTIES ENVIRONMENT TENSORGROVE_DIRECT=1)
set_tests_properties(direct_route_off PROPERTIES ENVIRONMENT TENSORGROVE_DIRECT=0)

# The Python tests compile these themselves. They are listed so that clang-tidy gets their flags.
add_library(tensorgrove_faults OBJECT EXCLUDE_FROM_ALL ../support/faults.cpp)
add_library(tensorgrove_pretend OBJECT EXCLUDE_FROM_ALL
  ../support/pretend/operators.cpp ../support/pretend/runtime.cpp)
target_link_libraries(tensorgrove_pretend PRIVATE tensorgrove::libtorch)

add_executable(tensorgrove_thread_tests parallel/threads_test.cpp)
target_link_libraries(tensorgrove_thread_tests PRIVATE GTest::gtest_main)
if(TENSORGROVE_SANITIZE)
  # ThreadSanitizer cannot be mixed with the others, so it gets its own copy of the threaded code.
  set(library "${PROJECT_SOURCE_DIR}/cpp")
  target_sources(tensorgrove_thread_tests PRIVATE
    "${library}/tensorgrove/parallel/thread_pool.cpp" "${library}/tensorgrove/sims/classic_control.cpp")
  target_include_directories(tensorgrove_thread_tests PRIVATE "${library}")
  target_compile_options(tensorgrove_thread_tests PRIVATE -fsanitize=thread -ffp-contract=off -O1 -g1)
  target_link_options(tensorgrove_thread_tests PRIVATE -fsanitize=thread)
  # Older runtimes cannot start under the wider address randomisation of newer kernels.
  find_program(SETARCH setarch)
  if(SETARCH)
    execute_process(COMMAND "${SETARCH}" -R true RESULT_VARIABLE is_refused ERROR_QUIET)
    if(NOT is_refused)
      set(launcher "${SETARCH}" -R)
    endif()
  endif()
else()
  target_link_libraries(tensorgrove_thread_tests PRIVATE tensorgrove::tensorgrove)
  tensorgrove_target(tensorgrove_thread_tests)
endif()
add_test(NAME threads COMMAND ${launcher} $<TARGET_FILE:tensorgrove_thread_tests> --gtest_brief=1)
