# GCC otherwise spends a tenth of its time collecting garbage. The output is the same.
set(TENSORGROVE_LARGE_HEAP --param=ggc-min-heapsize=524288)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let clones in other folders share the cache; the rest admits precompiled headers.
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CMAKE_COMMAND}" -E env
    "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_NOHASHDIR=1 CCACHE_PCH_EXTSUM=1
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
    "CCACHE_IGNOREOPTIONS=${TENSORGROVE_LARGE_HEAP}" "${CCACHE_PROGRAM}")
endif()

# The settings of every target of this project. Further arguments are headers to precompile:
# torch's take longer to parse than our code takes to compile.
function(tensorgrove_target target)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wno-missing-field-initializers
    # The direct route must round as ATen's separate operators do.
    -ffp-contract=off -fopenmp-simd
    # Unaligned, short hot functions and loops gain or lose a tenth with where the linker puts them.
    "$<$<CONFIG:Release>:-O2;-falign-functions=64;-falign-loops=32>"
    # By default, GCC stops inlining even a tensor's accessors once a file has grown a little.
    $<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU>>:--param=inline-unit-growth=100>
    $<$<BOOL:${TENSORGROVE_WERROR}>:-Werror>
    # GCC reports these falsely inside inlined standard containers.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized -Wno-array-bounds>
    $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition -fno-plt -fpch-preprocess>
    $<$<CXX_COMPILER_ID:GNU>:${TENSORGROVE_LARGE_HEAP}>)
  if(TENSORGROVE_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-sanitize=vptr)
    target_compile_options(${target} PRIVATE ${sanitizers} -O1 -g1 -fno-omit-frame-pointer)
    target_link_options(${target} PRIVATE ${sanitizers})
  endif()
  if(ARGN)
    target_precompile_headers(${target} PRIVATE ${ARGN})
    # No two precompiled headers have the same bytes, so ccache goes by what this one was made from.
    file(SHA256 "${TENSORGROVE_TORCH}/include/torch/headeronly/version.h" torch_release)
    file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/cmake_pch.hxx.gch.sum"
      "${ARGN} ${torch_release} ${nanobind_VERSION} ${GTest_VERSION}")
  endif()
endfunction()
