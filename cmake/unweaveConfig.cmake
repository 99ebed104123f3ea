# find_package(unweave) gives the library unweave::unweave, and unweave_add_derivative(). docs/cpp.md describes both.
cmake_policy(VERSION 3.21...3.25)
include(${CMAKE_CURRENT_LIST_DIR}/unweaveTargets.cmake)

# In a Python environment, this file is in lib/python3.X/site-packages/unweave/lib/cmake/unweave.
cmake_path(SET _unweave_scripts NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../../../../../../bin)
find_program(UNWEAVE_EXECUTABLE unweave HINTS ${_unweave_scripts} DOC "The command line of unweave")
unset(_unweave_scripts)

function(unweave_add_derivative output)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "OVERWRITE" "SOURCE;ENTRY;MODE;BLOCK"
                        "WRT;OUTPUTS;INCLUDE_DIRS;SKIP_INCLUDES;DEFINES;OPTIONS")
  if(NOT ARG_SOURCE OR ARG_UNPARSED_ARGUMENTS OR ARG_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "usage: unweave_add_derivative(OUTPUT.cu SOURCE FILE [ENTRY NAME] [WRT NAME...] "
                        "[OUTPUTS NAME...] [MODE MODE] [OVERWRITE] [BLOCK SIZE] [INCLUDE_DIRS DIR...] "
                        "[SKIP_INCLUDES NAME...] [DEFINES NAME=VALUE...] [OPTIONS OPTION...])")
  endif()
  if(NOT UNWEAVE_EXECUTABLE)
    message(FATAL_ERROR "unweave_add_derivative needs the command `unweave`. Install the Python package, or set "
                        "UNWEAVE_EXECUTABLE.")
  endif()

  cmake_path(ABSOLUTE_PATH output BASE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  cmake_path(ABSOLUTE_PATH ARG_SOURCE)
  cmake_path(GET output PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})

  list(JOIN ARG_WRT "," ARG_WRT)
  list(JOIN ARG_OUTPUTS "," ARG_OUTPUTS)
  foreach(keyword ENTRY WRT OUTPUTS MODE BLOCK)
    if(NOT "${ARG_${keyword}}" STREQUAL "")
      string(TOLOWER ${keyword} option)
      list(APPEND ARG_OPTIONS "--${option}=${ARG_${keyword}}")
    endif()
  endforeach()
  if(ARG_OVERWRITE)
    list(APPEND ARG_OPTIONS --overwrite)
  endif()
  list(TRANSFORM ARG_INCLUDE_DIRS PREPEND -I)
  list(TRANSFORM ARG_SKIP_INCLUDES PREPEND --skip-include=)
  list(TRANSFORM ARG_DEFINES PREPEND -D)

  add_custom_command(
    OUTPUT ${output}
    COMMAND ${UNWEAVE_EXECUTABLE} grad ${ARG_SOURCE} ${ARG_OPTIONS} ${ARG_INCLUDE_DIRS} ${ARG_DEFINES}
            ${ARG_SKIP_INCLUDES} -o ${output} --depfile ${output}.d
    DEPENDS ${ARG_SOURCE} $<TARGET_FILE:unweave::unweave>
    DEPFILE ${output}.d
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Differentiating ${ARG_SOURCE}"
    VERBATIM)
endfunction()
