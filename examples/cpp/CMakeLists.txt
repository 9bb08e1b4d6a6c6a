add_executable(tensordict_example tensordict.cpp)
target_link_libraries(tensordict_example PRIVATE tensorgrove::tensorgrove)
tensorgrove_target(tensordict_example)

add_test(NAME example COMMAND tensordict_example)
set_tests_properties(example PROPERTIES PASS_REGULAR_EXPRESSION "rewards: -1\nTensorDict.batch_size=.4,2.")
