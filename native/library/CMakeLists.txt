# libarmrun, for programs in C: the runtime and the kernels, with only armrun.h's names exported.
include(GNUInstallDirs)

file(READ armrun.h header)
string(REGEX MATCHALL "armrun_[a-z_]+\\(" exported "${header}")
list(TRANSFORM exported REPLACE "\\(" ";")
string(REPLACE ";;" "; " exported "${exported}")
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: @exported@ local: *; };" @ONLY)

add_library(armrun SHARED model.cpp network.cpp ${engine})
target_include_directories(armrun PRIVATE ../runtime
                           INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(armrun PRIVATE Threads::Threads)
if(NOT APPLE)
  target_link_options(armrun PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
endif()

# A wheel, and a checkout, hold the header and the library inside the Python package.
install(TARGETS armrun LIBRARY DESTINATION armrun/lib COMPONENT python EXCLUDE_FROM_ALL)
install(FILES armrun.h DESTINATION armrun/include COMPONENT python EXCLUDE_FROM_ALL)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(armrunConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT armrun.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${libdir}/@headers@

Name: armrun
Description: Runs compiled neural networks
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -larmrun
]])
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/armrun)
install(TARGETS armrun EXPORT armrun LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES armrun.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT armrun NAMESPACE armrun:: FILE armrunConfig.cmake DESTINATION ${package})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/armrunConfigVersion.cmake DESTINATION ${package})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/armrun.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
