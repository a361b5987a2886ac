# The OpenCL host, and the kernels' text, which the driver compiles at run time.

file(GLOB kernels CONFIGURE_DEPENDS *.cl ${PROJECT_SOURCE_DIR}/kernels/*.cl)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels})
foreach(kernel ${kernels})
  get_filename_component(name ${kernel} NAME_WE)
  file(READ ${kernel} text)
  string(APPEND TEXTS "{\"${name}\", R\"cl(${text})cl\"},\n")
endforeach()
configure_file(texts.cpp.in texts.cpp @ONLY)

target_sources(core PRIVATE host.cpp plan.cpp ${CMAKE_CURRENT_BINARY_DIR}/texts.cpp)
target_link_libraries(core PRIVATE ${CMAKE_DL_LIBS})
