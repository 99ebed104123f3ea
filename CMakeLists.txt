cmake_minimum_required(VERSION 3.25)

# Whoever has Clang's libraries has Clang, the compiler that unweave is tested with. pip would choose Python's.
find_program(UNWEAVE_CLANG clang++-22)
if(UNWEAVE_CLANG AND NOT CMAKE_CXX_COMPILER AND (SKBUILD OR NOT DEFINED ENV{CXX}))
  set(CMAKE_CXX_COMPILER ${UNWEAVE_CLANG})
endif()
project(unweave VERSION 0.1.0 LANGUAGES CXX)

option(UNWEAVE_TESTS "Build the C++ tests" ON)
option(UNWEAVE_PYTHON "Build the Python package" ON)
option(UNWEAVE_INSTALL "Link Clang and LLVM statically, into a shared library that can be installed" OFF)
option(UNWEAVE_WERROR "Treat warnings as errors" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/Components.cmake)

# In the order of their dependencies: a component includes only those that it links.
foreach(component ir runtime analysis rewrite frontend transform autodiff check cpu cuda driver tools api)
  add_subdirectory(src/${component})
endforeach()

if(UNWEAVE_TESTS)
  add_subdirectory(tests/cpp/passes)
endif()
if(UNWEAVE_INSTALL)
  include(cmake/Install.cmake)
endif()
if(UNWEAVE_PYTHON)
  add_subdirectory(python)
endif()
