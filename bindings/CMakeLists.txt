execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_C NB_DOMAIN tensorgrove FREE_THREADED NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS
  ${sources})
tensorgrove_torch_library(torch_python torch_python_library)
target_include_directories(_C PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
target_include_directories(_C SYSTEM PRIVATE "${Python_NumPy_INCLUDE_DIRS}")
target_link_libraries(_C PRIVATE tensorgrove "${torch_python_library}")
tensorgrove_target(_C <nanobind/nanobind.h> <ATen/core/Tensor.h> <algorithm> <variant>)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # See core/thread_exit.cpp.
  target_link_options(_C PRIVATE LINKER:--wrap=__gxx_personality_v0)
endif()
# torch's libraries need no search path: the package imports torch first.
set_target_properties(_C PROPERTIES INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/lib")

install(TARGETS _C LIBRARY DESTINATION "${TENSORGROVE_BUILD_FOLDER}")
# An editable install puts a folder on the package's path only if it finds a module there.
file(CONFIGURE OUTPUT __init__.py CONTENT "\"\"\"A build for each minor release of torch.\"\"\"\n")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/__init__.py" DESTINATION tensorgrove/_builds)
