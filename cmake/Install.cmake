# The library, its headers and its CMake package: under a prefix, or inside the Python package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(TENSORGROVE_PYTHON)
  # Beside the extension, Python would list the library as a module.
  set(library_folder tensorgrove/lib)
  set(header_folder tensorgrove/include)
  set(package_folder tensorgrove/cmake)
  # A wheel may be installed anywhere, and its torch lies beside it.
  set(usual_torch "\${CMAKE_CURRENT_LIST_DIR}/../../torch")
  set(torch_libraries "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/../../torch/lib")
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
install(DIRECTORY cpp/tensorgrove DESTINATION "${header_folder}" FILES_MATCHING PATTERN "*.h")
install(EXPORT tensorgrove
  NAMESPACE tensorgrove:: FILE tensorgroveTargets.cmake DESTINATION "${package_folder}")

configure_file(cmake/tensorgroveConfig.cmake.in package/tensorgroveConfig.cmake @ONLY)
write_basic_package_version_file(package/tensorgroveConfigVersion.cmake
  COMPATIBILITY SameMinorVersion)
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION "${package_folder}")
install(FILES cmake/LibTorch.cmake DESTINATION "${package_folder}")
