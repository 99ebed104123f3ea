unweave_component(api LINKS unweave_tools)
target_compile_definitions(unweave_api PRIVATE UNWEAVE_VERSION="${PROJECT_VERSION}")
