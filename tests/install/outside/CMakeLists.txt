cmake_minimum_required(VERSION 3.24)
project(outside LANGUAGES CXX)

find_package(tensorgrove REQUIRED)
find_package(tensorgrove REQUIRED)  # Two parts of a project may both ask.

add_executable(outside main.cpp)
target_link_libraries(outside PRIVATE tensorgrove::tensorgrove)
