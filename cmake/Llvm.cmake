# Defines unweave::llvm and unweave::clang. Other versions of LLVM are often installed too, so the prefix is pinned.
include_guard(GLOBAL)

set(UNWEAVE_LLVM_PREFIX /usr/lib/llvm-22 CACHE PATH "Where Clang and LLVM 22 are installed")

if(UNWEAVE_INSTALL)
  # The linker takes what is used from these. Polly, and most of the system libraries that LLVM lists, are not.
  execute_process(
    COMMAND ${UNWEAVE_LLVM_PREFIX}/bin/llvm-config --link-static --libs
            coverage frontenddriver frontendhlsl frontendopenmp lto native option orcjit passes windowsdriver
    OUTPUT_VARIABLE llvm OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(llvm)
  list(FILTER llvm EXCLUDE REGEX "Polly|Extensions")
  list(TRANSFORM llvm REPLACE "^-l(.+)" "${UNWEAVE_LLVM_PREFIX}/lib/lib\\1.a")
  find_library(UNWEAVE_ZLIB_LIBRARY z REQUIRED)
  find_library(UNWEAVE_ZSTD_LIBRARY NAMES zstd libzstd.so.1 REQUIRED)
  list(APPEND llvm ${UNWEAVE_ZLIB_LIBRARY} ${UNWEAVE_ZSTD_LIBRARY} ${CMAKE_DL_LIBS})

  set(clang CodeGen Frontend Driver Options Parse Serialization Sema Analysis AnalysisLifetimeSafety ASTMatchers
            APINotes Edit AST Support Lex Basic)
  list(TRANSFORM clang REPLACE ".+" "${UNWEAVE_LLVM_PREFIX}/lib/libclang\\0.a")
  list(JOIN clang "," clang)
  set(clang "$<LINK_GROUP:RESCAN,${clang}>")
else()
  find_library(UNWEAVE_LLVM_LIBRARY NAMES LLVM-22 LLVM PATHS ${UNWEAVE_LLVM_PREFIX}/lib NO_DEFAULT_PATH REQUIRED)
  find_library(UNWEAVE_CLANG_LIBRARY clang-cpp PATHS ${UNWEAVE_LLVM_PREFIX}/lib NO_DEFAULT_PATH REQUIRED)
  set(llvm ${UNWEAVE_LLVM_LIBRARY})
  set(clang ${UNWEAVE_CLANG_LIBRARY})
endif()

add_library(unweave::llvm INTERFACE IMPORTED GLOBAL)
target_include_directories(unweave::llvm INTERFACE ${UNWEAVE_LLVM_PREFIX}/include)
target_link_libraries(unweave::llvm INTERFACE ${llvm})

add_library(unweave::clang INTERFACE IMPORTED GLOBAL)
target_link_libraries(unweave::clang INTERFACE ${clang} unweave::llvm)
