# Builds NAME.cpp, and tests that it prints what matches `expected`.
function(add_example name expected)
  add_executable(${name}_example ${name}.cpp)
  target_link_libraries(${name}_example PRIVATE tensorgrove::tensorgrove)
  tensorgrove_target(${name}_example)
  add_test(NAME ${name}_example COMMAND ${name}_example)
  set_tests_properties(${name}_example PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

add_example(tensordict "rewards: -1\nTensorDict.batch_size=.4,2.")
add_example(native "^1000 of 1000 boats docked")
add_example(train "\nsolved\n")
