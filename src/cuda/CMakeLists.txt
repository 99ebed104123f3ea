unweave_component(cuda LINKS unweave_rewrite unweave_runtime PRIVATE_LINKS ${CMAKE_DL_LIBS} TEST_LINKS unweave_check)
