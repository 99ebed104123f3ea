include(${PROJECT_SOURCE_DIR}/cmake/Llvm.cmake)

unweave_component(frontend LINKS unweave_ir PRIVATE_LINKS unweave_rewrite unweave::clang ${CMAKE_DL_LIBS})
target_compile_definitions(unweave_frontend PRIVATE UNWEAVE_LLVM_PREFIX="${UNWEAVE_LLVM_PREFIX}")

file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/headers/*)
add_custom_command(
  OUTPUT EmbeddedHeaders.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/headers -DOUTPUT=EmbeddedHeaders.cpp
          -P ${CMAKE_CURRENT_SOURCE_DIR}/EmbedHeaders.cmake
  DEPENDS ${headers} EmbedHeaders.cmake
  COMMENT "Embedding the CUDA headers")
target_sources(unweave_frontend PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/EmbeddedHeaders.cpp)
