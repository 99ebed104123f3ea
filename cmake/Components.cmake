find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let checkouts in different folders share the cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

find_package(fmt REQUIRED)

if(UNWEAVE_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
endif()

# Contraction would make constant folding and the interpreter depend on the host's instruction set.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off
                    $<$<BOOL:${UNWEAVE_WERROR}>:-Werror>)

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld UNWEAVE_HAS_LLD)
add_link_options($<$<BOOL:${UNWEAVE_HAS_LLD}>:-fuse-ld=lld>)
# The build ID tells the entries of the disk cache apart from those of any other build.
add_link_options(LINKER:--build-id,--gc-sections)

# Makes the program test_NAME from tests/cpp/NAME, if there is such a folder. The other arguments are its libraries.
function(unweave_test name)
  file(GLOB tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/cpp/${name}/*.cpp)
  if(UNWEAVE_TESTS AND tests)
    add_executable(test_${name} ${tests})
    target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/cpp)
    target_link_libraries(test_${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
    set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    add_test(NAME ${name} COMMAND test_${name})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT UNWEAVE_CACHE_DIR=)
  endif()
endfunction()

# Makes the library unweave_NAME from src/NAME, and its test program.
function(unweave_component name)
  cmake_parse_arguments(ARG "" "" "LINKS;PRIVATE_LINKS;TEST_LINKS" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  add_library(unweave_${name} STATIC ${sources})
  target_include_directories(unweave_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(unweave_${name} PUBLIC fmt::fmt ${ARG_LINKS} PRIVATE ${ARG_PRIVATE_LINKS})
  unweave_test(${name} unweave_${name} ${ARG_TEST_LINKS})
endfunction()
