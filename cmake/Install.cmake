# The library, its headers and its CMake package: under a prefix, or inside the Python package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(TENSORGROVE_PYTHON)
  set(library_folder ${TENSORGROVE_BUILD_FOLDER}/lib)
  set(header_folder ${TENSORGROVE_BUILD_FOLDER}/include)
  set(package_folder ${TENSORGROVE_BUILD_FOLDER}/cmake)
  # A wheel may be installed anywhere, and its torch lies beside it.
  set(usual_torch "\${CMAKE_CURRENT_LIST_DIR}/../../../../torch")
  set(torch_libraries "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/../../../../torch/lib")
else()
  set(library_folder "${CMAKE_INSTALL_LIBDIR}")
  set(header_folder "${CMAKE_INSTALL_INCLUDEDIR}")
  set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/tensorgrove")
  set(usual_torch "${TENSORGROVE_TORCH}")
  set(torch_libraries "${TENSORGROVE_TORCH}/lib")
endif()

set_property(TARGET tensorgrove APPEND PROPERTY INSTALL_RPATH "${torch_libraries}")
install(TARGETS tensorgrove EXPORT tensorgrove
  LIBRARY DESTINATION "${library_folder}" INCLUDES DESTINATION "${header_folder}")
install(EXPORT tensorgrove
  NAMESPACE tensorgrove:: FILE tensorgroveTargets.cmake DESTINATION "${package_folder}")

# Installs `header` and all that it includes, each once.
function(tensorgrove_install_header header)
  set(path "${PROJECT_SOURCE_DIR}/cpp/${header}")
  get_property(seen DIRECTORY PROPERTY CMAKE_CONFIGURE_DEPENDS)
  if(path IN_LIST seen)
    return()
  endif()
  # An edit may change what it includes.
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
  cmake_path(GET header PARENT_PATH folder)
  install(FILES "${path}" DESTINATION "${header_folder}/${folder}")
  file(STRINGS "${path}" includes REGEX "^#include \"tensorgrove/")
  list(TRANSFORM includes REPLACE "^#include \"([^\"]+)\".*" "\\1")
  foreach(included IN LISTS includes)
    tensorgrove_install_header("${included}")
  endforeach()
endfunction()
tensorgrove_install_header(tensorgrove/tensorgrove.h)

configure_file(cmake/tensorgroveConfig.cmake.in package/tensorgroveConfig.cmake @ONLY)
write_basic_package_version_file(package/tensorgroveConfigVersion.cmake
  COMPATIBILITY SameMinorVersion)
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION "${package_folder}")
install(FILES cmake/LibTorch.cmake DESTINATION "${package_folder}")
