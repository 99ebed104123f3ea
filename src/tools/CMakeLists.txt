unweave_component(tools LINKS unweave_driver)
