include(${PROJECT_SOURCE_DIR}/cmake/Llvm.cmake)
find_library(UNWEAVE_SLEEF_LIBRARY sleef REQUIRED)

unweave_component(cpu
  LINKS unweave_rewrite unweave_runtime
  PRIVATE_LINKS unweave::llvm ${UNWEAVE_SLEEF_LIBRARY}
  TEST_LINKS unweave::llvm unweave_check)
