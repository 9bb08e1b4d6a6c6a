# Defines tensorgrove::libtorch, from TORCH_ROOT or else from the torch that Python imports.
# The installed package includes this too, and names a torch to try before Python's.
#
# torch's own CMake package demands a CUDA toolkit whenever torch was built with one. Linking c10
# and torch_cpu directly needs none, and CUDA tensors still work: they go through the dispatcher.
set(TORCH_ROOT "" CACHE PATH "The folder that holds LibTorch's include/ and lib/")

set(TENSORGROVE_TORCH "${TORCH_ROOT}")
if(NOT TENSORGROVE_TORCH AND EXISTS "${TENSORGROVE_USUAL_TORCH}")
  set(TENSORGROVE_TORCH "${TENSORGROVE_USUAL_TORCH}")
elseif(NOT TENSORGROVE_TORCH)
  if(NOT Python_EXECUTABLE)
    find_package(Python REQUIRED COMPONENTS Interpreter)
  endif()
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
      "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE TENSORGROVE_TORCH OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT EXISTS "${TENSORGROVE_TORCH}/include/torch/headeronly/version.h")
  message(FATAL_ERROR
    "LibTorch 2.11 or later was not found. Install torch, or pass -DTORCH_ROOT=<folder>.")
endif()

file(STRINGS "${TENSORGROVE_TORCH}/include/torch/headeronly/version.h" TENSORGROVE_TORCH_VERSION
  REGEX "^#define TORCH_VERSION_(MAJOR|MINOR) ")
list(TRANSFORM TENSORGROVE_TORCH_VERSION REPLACE "[^0-9]" "")
list(JOIN TENSORGROVE_TORCH_VERSION "." TENSORGROVE_TORCH_VERSION)

function(tensorgrove_torch_library name result)
  set(${result}
    "${TENSORGROVE_TORCH}/lib/${CMAKE_SHARED_LIBRARY_PREFIX}${name}${CMAKE_SHARED_LIBRARY_SUFFIX}"
    PARENT_SCOPE)
endfunction()

if(NOT TARGET tensorgrove::libtorch)
  add_library(tensorgrove::libtorch INTERFACE IMPORTED GLOBAL)
  target_include_directories(tensorgrove::libtorch INTERFACE
    "${TENSORGROVE_TORCH}/include" "${TENSORGROVE_TORCH}/include/torch/csrc/api/include")
  foreach(name c10 torch_cpu)
    tensorgrove_torch_library(${name} TENSORGROVE_TORCH_LIBRARY)
    target_link_libraries(tensorgrove::libtorch INTERFACE "${TENSORGROVE_TORCH_LIBRARY}")
  endforeach()
endif()
