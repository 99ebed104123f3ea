unweave_test(passes unweave_transform unweave_autodiff unweave_cpu unweave_cuda)
set_source_files_properties(PassesTest.cpp PROPERTIES COMPILE_DEFINITIONS UNWEAVE_ROOT="${PROJECT_SOURCE_DIR}")
