find_package(Threads REQUIRED)

unweave_component(runtime PRIVATE_LINKS Threads::Threads)
