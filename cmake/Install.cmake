# Makes libunweave.so, with Clang and LLVM inside it, and installs it as a CMake package. A wheel is that same tree,
# with the Python package at its root.
include(CMakePackageConfigHelpers)

# Only unweave's own names are seen from outside, so that another LLVM in the process never meets this one.
set_target_properties(unweave_api unweave_tools PROPERTIES CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN ON)
add_library(unweave SHARED $<TARGET_OBJECTS:unweave_api> $<TARGET_OBJECTS:unweave_tools>)
target_link_libraries(unweave PRIVATE unweave_api)
target_link_options(unweave PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map
                                    LINKER:-Bsymbolic-functions,--no-undefined)
target_include_directories(unweave INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(unweave INTERFACE cxx_std_20)

install(TARGETS unweave EXPORT unweave LIBRARY DESTINATION lib)
install(DIRECTORY include/unweave DESTINATION include PATTERN detail EXCLUDE)
install(DIRECTORY ${UNWEAVE_LLVM_PREFIX}/lib/clang/22/include DESTINATION lib/unweave-clang
        REGEX "/(altivec|arm|hexagon|hvx|l[a]?sx|opencl|openmp|ppc|riscv|sanitizer|vec|vel|wasm|xray)[^/]*$" EXCLUDE)

set(package lib/cmake/unweave)
install(EXPORT unweave NAMESPACE unweave:: FILE unweaveTargets.cmake DESTINATION ${package})
write_basic_package_version_file(unweaveConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/unweaveConfig.cmake ${PROJECT_BINARY_DIR}/unweaveConfigVersion.cmake DESTINATION ${package})

# The terms of what a wheel carries, as Debian gives them.
foreach(library llvm-22-dev libfmt-dev libsleef-dev libzstd1)
  install(FILES /usr/share/doc/${library}/copyright DESTINATION share/doc/unweave RENAME ${library}.txt OPTIONAL)
endforeach()
