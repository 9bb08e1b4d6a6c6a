find_package(benchmark REQUIRED)

add_executable(tensorgrove_benchmarks containers.cpp environments.cpp)
target_link_libraries(tensorgrove_benchmarks PRIVATE tensorgrove::tensorgrove benchmark::benchmark_main)
tensorgrove_target(tensorgrove_benchmarks)

# One short pass of each, to show that they run. Nothing is timed against a bound.
add_test(NAME benchmarks_run COMMAND tensorgrove_benchmarks --benchmark_min_time=0)

add_executable(tensorgrove_sweep sweep.cpp)
target_link_libraries(tensorgrove_sweep PRIVATE tensorgrove::tensorgrove)
tensorgrove_target(tensorgrove_sweep)
add_test(NAME sweep_agrees COMMAND tensorgrove_sweep --untimed)
