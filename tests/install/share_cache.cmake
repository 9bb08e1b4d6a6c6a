# ccache knows a file by its path from the build folder. These links put the environment of any build
# where .venv is in a checkout, so that what `make setup` compiled is not compiled again.
get_filename_component(environment "${Python_EXECUTABLE}/../.." ABSOLUTE)
set(mirror "${PROJECT_SOURCE_DIR}/.venv")
file(GLOB packages RELATIVE "${environment}" "${environment}/lib/python*/site-packages/*")
foreach(entry bin pyvenv.cfg ${packages})
  get_filename_component(folder "${mirror}/${entry}" DIRECTORY)
  file(MAKE_DIRECTORY "${folder}")
  if(entry MATCHES "/nanobind$")  # It would see through a link.
    file(COPY "${environment}/${entry}" DESTINATION "${folder}")
  else()
    file(CREATE_LINK "${environment}/${entry}" "${mirror}/${entry}" SYMBOLIC)
  endif()
endforeach()

foreach(path Python_EXECUTABLE Python_NumPy_INCLUDE_DIR)
  if(${path})
    string(REPLACE "${environment}" "${mirror}" ${path} "${${path}}")
  endif()
endforeach()
set(TENSORGROVE_WERROR ON)
